// The kernel of app.cu, after an edit.
__global__ void scale(float *values, float factor)
{
    values[threadIdx.x] = threadIdx.x * factor + 1000.0f;
}
