/* The driver's types, with every version of a call under its exported name rather than behind cuda.h's macros. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>

#if CUDA_VERSION < 12050
CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel);
#endif
#if CUDA_VERSION < 13020
CUresult cuGraphNodeGetParams(CUgraphNode node, CUgraphNodeParams *parameters);
#endif
