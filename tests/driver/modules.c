#include "driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static struct CUmod_st *modules;
static unsigned module_count;

/* The code that TEST_DRIVER_REJECT names is refused, at once or, as under lazy loading, when it is first needed. */
static CUresult judge(const struct CUmod_st *module, CUresult result)
{
    const char *rejected = getenv("TEST_DRIVER_REJECT");

    for (const struct CUfunc_st *kernel = module->functions; rejected && kernel; kernel = kernel->next)
        if (kernel->code_hash == strtoull(rejected, NULL, 16))
            return CUDA_ERROR_INVALID_IMAGE;
    return result;
}

static void empty(struct CUmod_st *module)
{
    module->alive = false;
    for (size_t i = 0; i < module->variable_count; i++)
        if (module->variables[i].memory < module->cubin ||
            module->variables[i].memory > module->cubin + module->cubin_size)
            free(module->variables[i].memory);
    free(module->variables);
    free(module->cubin);
    module->variables = NULL;
    module->cubin = NULL;
    module->variable_count = 0;
}

static void free_module(struct CUmod_st *module)
{
    for (struct CUfunc_st *function = module->functions, *next; function; function = next) {
        next = function->next;
        free(function);
    }
    free(module);
}

static void write_jit_outputs(const CUjit_option *options, void **values, unsigned count)
{
    char *log = NULL;

    for (unsigned i = 0; i < count; i++)
        log = options[i] == CU_JIT_INFO_LOG_BUFFER ? values[i] : log;
    for (unsigned i = 0; log && i < count; i++)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES)
            values[i] = (void *)(uintptr_t)snprintf(log, (size_t)values[i], "log of %zu", (size_t)values[i]);
}

static CUresult load(const char *call, void *handle, const void *image, bool is_library, bool lent)
{
    if (!image || !handle)
        return CUDA_ERROR_INVALID_VALUE;
    if (!is_library && !current_context())
        return CUDA_ERROR_INVALID_CONTEXT;

    struct CUmod_st *module = calloc(1, sizeof *module);
    *module = (struct CUmod_st){++module_count, true, is_library, .context = is_library ? NULL : current_context(),
                                .next = modules};
    CUresult result = module_read(module, image, device_sm(current_context() ? current_context()->device : 0));
    if (result == CUDA_SUCCESS)
        result = judge(module, result);
    if (getenv("TEST_DRIVER_LAZY") && module->cubin && module->functions) {
        module->late_error = result;
        result = CUDA_SUCCESS;
    }
    if (recording()) {
        const bool wrapped = module->lent != image;

        record(call,
               "\"result\": %d, \"module\": %u, \"pointer\": %" PRIuPTR
               ", \"image\": \"%d-%u.image\", \"wrapper\": %u, \"wrapper_extra\": %" PRIuPTR,
               (int)result, module->id, (uintptr_t)image, (int)getpid(), record_image(module->lent, module->lent_size),
               wrapped ? ((const unsigned *)image)[1] : 0, wrapped ? ((const uintptr_t *)image)[2] : 0);
        module->lent_hash = fnv_hash(module->lent, module->lent_size);
    }
    check_unsafe_call(call);
    if (result != CUDA_SUCCESS) {
        empty(module);
        free_module(module);
        return result;
    }
    module->lent = lent && recording() ? module->lent : NULL;
    *(struct CUmod_st **)handle = modules = module;
    return result;
}

static CUresult load_file(const char *call, void *handle, const char *path, bool is_library)
{
    FILE *file = path ? fopen(path, "rb") : NULL;

    record(call, "\"path\": \"%s\"", path ? path : "");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    fseek(file, 0, SEEK_END);

    const size_t size = (size_t)ftell(file);
    char *bytes = calloc(1, size + 1);
    rewind(file);
    const CUresult result =
        fread(bytes, 1, size, file) == size ? load(call, handle, bytes, is_library, false) : CUDA_ERROR_INVALID_IMAGE;
    fclose(file);
    free(bytes);
    return result;
}

/* The header promises nothing about a module's image, so we hold the caller to the worst case. */
API cuModuleLoadData(CUmodule *module, const void *image)
{
    BEGIN_CALL;
    return load(__func__, module, image, false, true);
}

API cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    BEGIN_CALL;
    return load(__func__, module, image, false, true);
}

API cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values)
{
    BEGIN_CALL;
    write_jit_outputs(options, values, count);
    return load(__func__, module, image, false, true);
}

API cuModuleLoad(CUmodule *module, const char *path)
{
    BEGIN_CALL;
    return load_file(__func__, module, path, false);
}

bool module_is_usable(const struct CUmod_st *module)
{
    if (module->alive && module->lent && fnv_hash(module->lent, module->lent_size) != module->lent_hash)
        violation("an image changed while it was loaded");
    return module->alive;
}

static CUresult unload(const char *call, struct CUmod_st *module)
{
    if (module->library)
        return CUDA_ERROR_NOT_PERMITTED;
    if (!module_is_usable(module))
        return violation("a module was unloaded twice");
    check_unsafe_call(call);
    record(call, "\"module\": %u", module->id);
    empty(module);
    if (getenv("TEST_DRIVER_REUSES_HANDLES")) {
        struct CUmod_st **link = &modules;

        while (*link != module)
            link = &(*link)->next;
        *link = module->next;
        free_module(module);
    }
    return CUDA_SUCCESS;
}

API cuModuleUnload(CUmodule module)
{
    BEGIN_CALL;
    return unload(__func__, module);
}

void modules_destroy_in(CUcontext context)
{
    for (struct CUmod_st *module = modules; module; module = module->next)
        if (module->context == context && module->alive)
            empty(module);
}

static struct CUmod_st *code_of(struct CUmod_st *module)
{
    return module->library ? module->library : module;
}

CUfunction function_in_context(struct CUfunc_st *kernel, CUcontext context)
{
    struct CUfunc_st *function = kernel->module->functions;

    while (function && !(function->kernel == kernel && function->context == context))
        function = function->next;
    if (!function) {
        function = malloc(sizeof *function);
        *function = (struct CUfunc_st){kernel->module,    kernel->name,      kernel->code_hash,
                                       kernel->code_size, kernel->registers, kernel->shared,
                                       context,           .kernel = kernel,  .next = kernel->module->functions};
        kernel->module->functions = function;
    }
    return function;
}

static CUresult find_kernel(struct CUmod_st *module, const char *name, struct CUfunc_st **found)
{
    if (!module->alive)
        return violation("a function was asked of an unloaded module");
    for (*found = module->functions; *found; *found = (*found)->next)
        if (!(*found)->kernel && strcmp((*found)->name, name) == 0)
            return CUDA_SUCCESS;
    if (module->cubin)
        return CUDA_ERROR_NOT_FOUND;
    /* PTX is not compiled here, so it has any kernel that is asked for. */
    *found = calloc(1, sizeof **found + strlen(name) + 1);
    **found = (struct CUfunc_st){module, memcpy(*found + 1, name, strlen(name) + 1), .code_size = 256,
                                 .next = module->functions};
    module->functions = *found;
    return CUDA_SUCCESS;
}

API cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    BEGIN_CALL;
    struct CUfunc_st *kernel = NULL;
    const CUresult result =
        code_of(module)->late_error ? code_of(module)->late_error : find_kernel(code_of(module), name, &kernel);

    if (result == CUDA_SUCCESS)
        *function = function_in_context(kernel, module->context);
    return result;
}

static CUresult find_variable(struct CUmod_st *module, const char *name, CUdeviceptr *address, size_t *size)
{
    for (size_t i = 0; i < module->variable_count; i++)
        if (strcmp(module->variables[i].name, name) == 0) {
            *address = (CUdeviceptr)module->variables[i].memory;
            *size = module->variables[i].size;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

API cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    BEGIN_CALL;
    return find_variable(code_of(module), name, address, size);
}

static unsigned list_kernels(struct CUmod_st *module, struct CUfunc_st **into, unsigned room)
{
    unsigned count = 0;

    for (struct CUfunc_st *kernel = module->functions; kernel; kernel = kernel->next)
        if (!kernel->kernel && count++ < room)
            into[count - 1] = kernel;
    return count;
}

API cuModuleGetFunctionCount(unsigned *count, CUmodule module)
{
    BEGIN_CALL;
    *count = list_kernels(code_of(module), NULL, 0);
    return CUDA_SUCCESS;
}

API cuModuleEnumerateFunctions(CUfunction *functions, unsigned room, CUmodule module)
{
    BEGIN_CALL;
    for (unsigned i = 0, count = list_kernels(code_of(module), functions, room); i < count && i < room; i++)
        functions[i] = function_in_context(functions[i], module->context);
    return CUDA_SUCCESS;
}

API cuFuncGetName(const char **name, CUfunction function)
{
    BEGIN_CALL;
    *name = function->name;
    return CUDA_SUCCESS;
}

/* A driver from before CUDA 12 has none of these. */
#ifndef WITHOUT_LIBRARIES
API cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *options, void **values, unsigned count,
                      CUlibraryOption *library_options, void **library_values, unsigned library_count)
{
    BEGIN_CALL;
    (void)library_values;
    write_jit_outputs(options, values, count);
    return load(__func__, library, image, true, library_count && library_options[0] == CU_LIBRARY_BINARY_IS_PRESERVED);
}

API cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *options, void **values, unsigned count,
                          CUlibraryOption *library_options, void **library_values, unsigned library_count)
{
    BEGIN_CALL;
    (void)library_values;
    write_jit_outputs(options, values, count);
    return library_count && library_options[0] == CU_LIBRARY_BINARY_IS_PRESERVED
               ? CUDA_ERROR_INVALID_VALUE
               : load_file(__func__, library, path, true);
}

API cuLibraryUnload(CUlibrary library)
{
    BEGIN_CALL;
    return unload(__func__, (CUmodule)library);
}

API cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    BEGIN_CALL;
    return find_kernel((CUmodule)library, name, (struct CUfunc_st **)kernel);
}

API cuLibraryGetModule(CUmodule *module, CUlibrary library)
{
    BEGIN_CALL;
    *module = calloc(1, sizeof **module);
    **module =
        (struct CUmod_st){.alive = true, .context = current_context(), .library = (CUmodule)library, .next = modules};
    modules = *module;
    return CUDA_SUCCESS;
}

API cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary library, const char *name)
{
    BEGIN_CALL;
    return find_variable((CUmodule)library, name, address, size);
}

API cuLibraryGetKernelCount(unsigned *count, CUlibrary library)
{
    return cuModuleGetFunctionCount(count, (CUmodule)library);
}

API cuLibraryEnumerateKernels(CUkernel *kernels, unsigned room, CUlibrary library)
{
    BEGIN_CALL;
    list_kernels((CUmodule)library, (struct CUfunc_st **)kernels, room);
    return CUDA_SUCCESS;
}

API cuKernelGetName(const char **name, CUkernel kernel)
{
    return cuFuncGetName(name, (CUfunction)kernel);
}

API cuKernelGetFunction(CUfunction *function, CUkernel handle)
{
    BEGIN_CALL;
    struct CUfunc_st *kernel = (CUfunction)handle;

    if (!current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    *function = function_in_context(kernel, current_context());
    return kernel->module->late_error;
}
#endif
