// app [ROUNDS]: launches a kernel 200 times a round, and prints its results whenever they change.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

__global__ void scale(float *values, float factor)
{
    values[threadIdx.x] = threadIdx.x * factor;
}

static void check(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "app: %s\n", cudaGetErrorString(result));
        exit(1);
    }
}

int main(int argc, char **argv)
{
    float values[4], shown = -1, *on_device;

    check(cudaMalloc(&on_device, sizeof values));
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        for (int i = 0; i < 200; i++)
            scale<<<1, 4>>>(on_device, 2);
        check(cudaGetLastError());
        check(cudaMemcpy(values, on_device, sizeof values, cudaMemcpyDeviceToHost));
        if (values[0] != shown)
            printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
        fflush(stdout);
        shown = values[0];
        usleep(100000);
    }
    return 0;
}
