// The program's kernel.
extern "C" __global__ void scale(float *values, float factor)
{
    values[threadIdx.x] = threadIdx.x * factor;
}
