"""Programs on the CUDA runtime, around a kernel `work`."""

from support.toolkit import nvcc

MAIN = r"""
#include <cstdio>
int main() {
    float host[128], *out, *in;
    for (int i = 0; i < 128; i++) host[i] = i / 16.0f;
    cudaMalloc(&out, sizeof host), cudaMalloc(&in, sizeof host);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    work<<<1, 128>>>(out, in, 3);
    if (cudaGetLastError() || cudaDeviceSynchronize() || cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost)) return 1;
    for (int i = 0; i < 128; i++) printf("%c\"%a\"", i ? ',' : '[', host[i]);
    puts("]");
}
"""


def application(source, *flags):
    return nvcc(source + MAIN, *flags, output="app")
