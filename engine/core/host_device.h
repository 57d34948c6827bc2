// Marks a function that GPU code may call too.

#ifndef BRAID_ENGINE_CORE_HOST_DEVICE_H_
#define BRAID_ENGINE_CORE_HOST_DEVICE_H_

#ifdef __CUDACC__
#define BRAID_HOST_DEVICE __host__ __device__
#else
#define BRAID_HOST_DEVICE
#endif

#endif  // BRAID_ENGINE_CORE_HOST_DEVICE_H_
