// The kernel of powers.cu, by squaring.
__global__ void power(unsigned *results, unsigned first, unsigned exponent)
{
    unsigned base = first + 2 * threadIdx.x, result = 1;

    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2)
            result *= base;
        base *= base;
    }
    results[threadIdx.x] = result;
}
