// The launcher that a test's environment asks for.

#ifndef BRAID_TESTS_COMM_MPIEXEC_H_
#define BRAID_TESTS_COMM_MPIEXEC_H_

#include <string>
#include <vector>

namespace braid::test {

// Whether TEST_MPI is "openmpi". Otherwise tests use MPICH.
bool UsesOpenMpi();

// Whether hosts.sh started the test, so that each rank gets a host of its own.
bool UsesHosts();

// The words before the program's. With `survives`, a rank's death does not end the others.
std::vector<std::string> Mpiexec(int ranks, bool survives);

// This process's rank in a job, or -1.
int RankInJob();

// For exec. It points into `words`, and ends in null.
std::vector<char*> ArgumentsOf(std::vector<std::string>& words);

}  // namespace braid::test

#endif  // BRAID_TESTS_COMM_MPIEXEC_H_
