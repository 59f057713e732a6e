/* The variables through which the launcher tells the preloaded library what to be. */
#pragma once

#define SM_VARIABLE "SIMGPU_SM"
#define LOG_VARIABLE "SIMGPU_LOG"
#define CACHE_VARIABLE "SIMGPU_CACHE"
#define DISASSEMBLER_VARIABLE "SIMGPU_NVDISASM" /* kernels are executed only if it is set */
