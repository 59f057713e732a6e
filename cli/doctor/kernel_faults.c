#include "doctor/kernel_faults.h"

#include "code/ptx_declaration.h"
#include "cubin/call_graph.h"
#include "cubin/define_symbols.h"
#include "cubin/function.h"
#include "cubin/records.h"
#include "cubin/sass.h"
#include "doctor/alternatives.h"
#include "doctor/chips.h"
#include "fatbin/ptx.h"

#define FIELD_OPERATION ((struct field){0, 9})

enum { OPERATION_HGMMA = 0x1f0, OPERATION_QGMMA = 0x1f3 }; /* with IGMMA and BGMMA between them */

void blame_kernels(struct arena *arena, text_list kernels, struct fault fault, struct judgement *j)
{
    for (size_t i = 0; i < max64(kernels.count, 1); i++) {
        fault.kernel = kernels.count ? kernels.items[i] : NULL;
        LIST_PUSH(arena, j->faults, fault);
    }
}

text_list ptx_kernels(struct arena *arena, struct span ptx)
{
    text_list kernels = {0};
    struct span name;
    bool kernel;

    while (ptx_next_function(&ptx, &name, &kernel))
        if (kernel && ptx_function_has_body(ptx))
            LIST_PUSH(arena, kernels, arena_text(arena, name));
    return kernels;
}

static bool is_unresolved(const struct symbol *symbol)
{
    return symbol_is_undefined(symbol) && !name_is_supplied_by_driver(symbol->name) &&
           ELF64_ST_BIND(symbol->entry[SASS].info) != STB_WEAK;
}

static const char *unresolved_in(const struct cubin *cubin, uint32_t section)
{
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, section)
        if (is_unresolved(symbol_at(cubin, relocation.symbol)))
            return symbol_at(cubin, relocation.symbol)->name;
    return NULL;
}

/* By function id: a symbol that it or a callee lacks, or NULL. One that the module's data lacks counts for all. */
static const char **find_unresolved(struct arena *arena, const struct cubin *cubin)
{
    const char **lacked = ARENA_NEW(arena, const char *, cubin->functions.count);
    const char *by_data = NULL;
    bool any = false;
    id_list callers = {0};

    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        any |= is_unresolved(symbol_at(cubin, id));
    if (!any)
        return lacked;
    for (enum role role = ROLE_CONSTANTS; role <= ROLE_GLOBAL_INIT && !by_data; role++)
        by_data = unresolved_in(cubin, cubin->module[SASS][role]);

    struct call_graph graph = call_graph_build(arena, cubin);
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const char *name = by_data ? by_data : unresolved_in(cubin, function_at(cubin, id)->own[SASS][ROLE_CODE]);

        if (!name || lacked[id])
            continue;
        call_graph_reach_back(&graph, id, &callers);
        for (size_t i = 0; i < callers.count; i++)
            lacked[callers.items[i]] = name;
    }
    return lacked;
}

static const char *find_misdefined(const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        if (symbol_is_misdefined(symbol_at(cubin, id)))
            return symbol_at(cubin, id)->name;
    return NULL;
}

/* CAUSES if it has none. */
static struct fault own_fault(const struct module *module, const struct cubin *cubin, const struct function *kernel)
{
    const uint32_t shared = function_static_shared(cubin, kernel), most = most_shared_bytes(module->sm);
    const uint64_t launched = (uint64_t)shared + module->triton_shared;

    if (function_uses_tensor_memory(cubin, kernel) && !has_tensor_memory(module->sm))
        return (struct fault){.cause = CAUSE_TCGEN05};
    if (launched > most)
        return (struct fault){shared > most ? CAUSE_STATIC_SHARED : CAUSE_TRITON_SHARED,
                              .amount = (uint32_t)min64(launched, UINT32_MAX)};
    return (struct fault){.cause = CAUSES};
}

void judge_kernels(struct arena *arena, const struct module *module, const struct cubin *cubin, struct judgement *j)
{
    const char *misdefined = find_misdefined(cubin);
    const char **lacked = module->is_part && cubin_is_relocatable(cubin) ? NULL : find_unresolved(arena, cubin);

    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        j->has_reserved_symbols |=
            symbol_is_undefined(symbol_at(cubin, id)) && symbol_is_reserved_shared(symbol_at(cubin, id));
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);

        if (!function->kernel)
            continue;

        struct fault fault = own_fault(module, cubin, function);
        if (misdefined)
            fault = (struct fault){CAUSE_ABSOLUTE_SYMBOL, .detail = misdefined};
        else if (lacked && lacked[id])
            fault = (struct fault){CAUSE_UNDEFINED_SYMBOL, .detail = lacked[id]};
        fault.kernel = function->name;
        if (fault.cause == CAUSES)
            LIST_PUSH(arena, j->running, function->name);
        else
            LIST_PUSH(arena, j->faults, fault);
        /* Dynamic shared memory is asked for only after the load. */
        if (fault.cause != CAUSES && fault.cause != CAUSE_TRITON_SHARED)
            j->verdict = VERDICT_REFUSED;
    }
}

static bool uses_wgmma(const struct cubin *cubin, const struct function *function)
{
    const struct span code = function_code(cubin, function);

    for (size_t at = 0; cubin->arch.sm == 90 && at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        const uint64_t operation = field_get(load64(code.data + at), FIELD_OPERATION);

        if (operation >= OPERATION_HGMMA && operation <= OPERATION_QGMMA)
            return true;
    }
    return false;
}

static bool blames_a_real_kernel(const struct judgement *j)
{
    for (size_t i = 0; i < j->faults.count; i++)
        if (!kernel_is_never_launched(j->faults.items[i].kernel))
            return true;
    return false;
}

static void blame_variable(struct arena *arena, const char *name, struct judgement *j)
{
    if (name[0] && !variable_is_incidental(name))
        LIST_PUSH(arena, j->faults, (struct fault){CAUSE_NO_CODE_DATA, .detail = name});
}

static void blame_cubin_variables(struct arena *arena, const struct cubin *cubin, struct judgement *j)
{
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const enum role role = symbol_section(cubin, symbol)->role;

        if ((symbol_type(symbol) == STT_OBJECT || symbol_type(symbol) == STT_CUDA_OBJECT) &&
            (role == ROLE_CONSTANTS || role == ROLE_GLOBAL_INIT || role == ROLE_GLOBAL))
            blame_variable(arena, symbol->name, j);
    }
}

static void blame_ptx_variables(struct arena *arena, struct span ptx, struct judgement *j)
{
    for (struct span token, before = {0}; ptx_next_token(&ptx, &token); before = token)
        if ((ptx_token_is(token, ".global") || ptx_token_is(token, ".const")) && !ptx_token_is(before, ".extern") &&
            !ptx_token_is(before, ".ptr"))
            blame_variable(arena, arena_text(arena, ptx_declaration_read(arena, &ptx).name), j);
}

void judge_foreign_cubin(struct arena *arena, unsigned sm, const struct cubin *cubin, struct judgement *j)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);
        const uint32_t shared = function_static_shared(cubin, function);
        struct fault fault = {CAUSE_NO_CODE, .kernel = function->name};

        if (!function->kernel)
            continue;
        if (function_uses_tensor_memory(cubin, function) && !has_tensor_memory(sm))
            fault.cause = CAUSE_NO_CODE_TCGEN05;
        else if (sm != 90 && uses_wgmma(cubin, function))
            fault.cause = CAUSE_NO_CODE_WGMMA;
        else if (shared > most_shared_bytes(sm))
            fault = (struct fault){CAUSE_NO_CODE_SHARED, function->name, .amount = shared};
        LIST_PUSH(arena, j->faults, fault);
    }
    if (!blames_a_real_kernel(j))
        blame_cubin_variables(arena, cubin, j);
    if (!j->faults.count)
        LIST_PUSH(arena, j->faults, (struct fault){.cause = CAUSE_NO_CODE});
}

static bool mentions(struct span text, const char *word)
{
    return text.size && memmem(text.data, text.size, word, strlen(word));
}

void judge_foreign_ptx(struct arena *arena, unsigned sm, struct span ptx, struct judgement *j)
{
    const enum cause cause = !has_tensor_memory(sm) && mentions(ptx, "tcgen05.") ? CAUSE_NO_CODE_TCGEN05
                             : sm != 90 && mentions(ptx, "wgmma.")               ? CAUSE_NO_CODE_WGMMA
                                                                                 : CAUSE_NO_CODE;
    const text_list kernels = ptx_kernels(arena, ptx);

    if (kernels.count)
        blame_kernels(arena, kernels, (struct fault){.cause = cause}, j);
    if (!blames_a_real_kernel(j))
        blame_ptx_variables(arena, ptx, j);
    if (!j->faults.count)
        blame_kernels(arena, kernels, (struct fault){.cause = cause}, j);
}
