/* A library that loads a module from its constructor and its destructor, outside the shim's own. */
#include "routes.h"

#include <stdlib.h>

static char *image;

__attribute__((destructor)) static void load(void)
{
    CUmodule module;

    REQUIRE(CALL(cuModuleLoadData)(&module, image) == CUDA_SUCCESS);
}

__attribute__((constructor)) static void start(void)
{
    CUcontext context;
    size_t size;

    route_choose("dlsym");
    image = read_whole_file(getenv("EARLY_LOADER_IMAGE"), &size);
    CALL(cuCtxCreate_v2)(&context, 0, 0);
    load();
}
