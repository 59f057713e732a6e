/* app MODULE [ROUNDS]: launches the kernel `scale` 200 times a round, and prints its results whenever they change. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(call) ((call) == CUDA_SUCCESS ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(1)))

int main(int argc, char **argv)
{
    float values[4] = {0}, shown = -1, factor = 2;
    CUcontext context;
    CUmodule module;
    CUfunction scale;
    CUdeviceptr on_device;

    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, argv[1]));
    CHECK(cuModuleGetFunction(&scale, module, "scale"));
    CHECK(cuMemAlloc(&on_device, sizeof values));
    for (long rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 1; rounds > 0; rounds--) {
        for (int i = 0; i < 200; i++)
            CHECK(cuLaunchKernel(scale, 1, 1, 1, 4, 1, 1, 0, NULL, (void *[]){&on_device, &factor}, NULL));
        CHECK(cuMemcpyDtoH(values, on_device, sizeof values));
        if (values[0] != shown)
            printf("app: %g %g %g %g\n", values[0], values[1], values[2], values[3]);
        fflush(stdout);
        shown = values[0];
        usleep(100000);
    }
    return 0;
}
