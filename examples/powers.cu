// powers [ROUNDS]: raises 32 numbers to a power 50 times a round, and prints the last results.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

__global__ void power(unsigned *results, unsigned first, unsigned exponent)
{
    unsigned base = first + 2 * threadIdx.x, result = 1;

    for (unsigned i = 0; i < exponent; i++)
        result *= base;
    results[threadIdx.x] = result;
}

int main(int argc, char **argv)
{
    unsigned results[32] = {0}, *on_device;

    cudaMalloc(&on_device, sizeof results);
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        for (unsigned i = 0; i < 50; i++)
            power<<<1, 32>>>(on_device, 2 * i + 3, 5000);
        cudaMemcpy(results, on_device, sizeof results, cudaMemcpyDeviceToHost);
        usleep(100000);
    }
    if (cudaError_t failure = cudaGetLastError()) {
        fprintf(stderr, "powers: %s\n", cudaGetErrorString(failure));
        return 1;
    }
    printf("%u %u\n", results[0], results[1]);
    return 0;
}
