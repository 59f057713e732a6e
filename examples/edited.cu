// The same kernel, after an edit.
extern "C" __global__ void scale(float *values, float factor)
{
    values[threadIdx.x] = threadIdx.x * factor + 1000.0f;
}
