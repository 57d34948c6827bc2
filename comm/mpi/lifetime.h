// Starts and ends MPI for a program that does not, with a bound on every wait.

#ifndef BRAID_COMM_MPI_LIFETIME_H_
#define BRAID_COMM_MPI_LIFETIME_H_

#include <mpi.h>

#include <chrono>

namespace braid::mpi {

using Seconds = std::chrono::duration<double>;

// MPI's waits spin, so this one polls and sleeps. Returns an MPI code: MPI_ERR_PENDING at the end
// of `limit`.
int Await(MPI_Request& request, Seconds limit);

// Initializes MPI unless something has. Returns a code as Await does. Any thread may call it.
int EnsureInitialized(Seconds timeout);

// Shortens the wait for the other ranks at exit, since one may never come.
void NoteFailure();

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_LIFETIME_H_
