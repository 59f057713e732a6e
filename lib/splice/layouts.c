/*
 * Shared memory and bank 2 belong to the kernel, and linking bakes offsets in them into the kernel and all that it can
 * call. When finished code goes into a finished module, a kernel can so have two layouts: the target's and the donor's.
 * It gets one that fits every function under it, or the splice is refused.
 */
#include "base/text.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/sass.h"
#include "cubin/sass_needs.h"
#include "splice/passes.h"

/* Whether some kernel without that section can call it. */
static bool runs_without(struct call_graph *calls, uint32_t function, enum role role)
{
    id_list callers = {0};

    call_graph_reach_back(calls, function, &callers);
    for (size_t i = 0; i < callers.count; i++) {
        const struct function *caller = function_at(calls->cubin, callers.items[i]);

        if (caller->kernel && !caller->own[SASS][role])
            return true;
    }
    return false;
}

bool depends_on_layout(struct call_graph *calls, uint32_t id, enum role role)
{
    const struct cubin *cubin = calls->cubin;
    const struct function *function = function_at(cubin, id);

    /* Before sm_90 a kernel can fold an offset into any sum, and pass that on. */
    if (role == ROLE_SHARED && function->kernel && cubin->arch.sm < FIRST_SM_WITH_CLUSTERS)
        return function->own[SASS][role];

    /* The compiler's helpers use no shared memory. */
    const bool suspect = role == ROLE_LITERALS
                             ? sass_reads_bank(function_code(cubin, function), BANK_LITERALS)
                             : !name_is_compiler_helper(function->name) && code_may_use_shared(cubin, function);

    return suspect && !runs_without(calls, id, role);
}

void set_layout_section(struct splice *s, uint32_t id, enum role role, const struct buffer *bytes, uint32_t alignment)
{
    struct function *kernel = function_at(s->result, id);
    uint32_t *section = &kernel->own[SASS][role];
    const bool shared = role == ROLE_SHARED;

    if (!bytes) {
        FOR_EACH_SIDE (side) {
            if (kernel->own[side][role])
                cubin_remove_section(s->result, kernel->own[side][role]);
            kernel->own[side][role] = 0;
        }
        return;
    }
    if (!*section) {
        *section = cubin_add_section(s->result,
                                     arena_printf(s->arena, ".nv.%s.%s", shared ? "shared" : "constant2", kernel->name),
                                     (struct section){.type = shared ? SHT_NOBITS : SHT_PROGBITS,
                                                      .flags = SHF_ALLOC | SHF_INFO_LINK | (shared ? SHF_WRITE : 0),
                                                      .info = kernel->own[SASS][ROLE_CODE],
                                                      .owner = id,
                                                      .role = (uint8_t)role});
        splice_section_symbol(s, (uint32_t[SIDES]){*section});
    }
    section_at(s->result, *section)->bytes = *bytes;
    section_at(s->result, *section)->alignment = max32(section_at(s->result, *section)->alignment, alignment);
}

static bool calls_all(struct splice *s, uint32_t kernel, const id_list *functions, id_list *reached)
{
    call_graph_reach(splice_target_calls(s), kernel, reached);
    for (size_t i = 0; i < functions->count; i++)
        if (!call_graph_reached(splice_target_calls(s), functions->items[i]))
            return false;
    return true;
}

static size_t count_shared_users(struct splice *s, const id_list *functions)
{
    size_t count = 0;

    for (size_t i = 0; i < functions->count; i++)
        count += depends_on_layout(splice_target_calls(s), functions->items[i], ROLE_SHARED);
    return count;
}

/*
 * The kernel of the target whose section all these functions were linked for: `kernel` itself, or else another that
 * called them all; or 0. Spare shared memory would cost occupancy, so there the other may have had no further user.
 */
static uint32_t find_lender(struct splice *s, uint32_t kernel, const id_list *users, enum role role)
{
    id_list reached = {0};

    if (calls_all(s, kernel, users, &reached))
        return kernel;
    for (uint32_t id = 1; id < s->target->functions.count; id++)
        if (function_at(s->target, id)->kernel && calls_all(s, id, users, &reached) &&
            (role != ROLE_SHARED || count_shared_users(s, &reached) == users->count))
            return id;
    return 0;
}

bool find_kept_layout(struct splice *s, const id_list *reached, enum role role, uint32_t *lender)
{
    const uint32_t kernel = reached->items[0];
    id_list users = {0}, before = {0};

    for (size_t i = 0; i < reached->count; i++)
        if (!s->source[reached->items[i]] && depends_on_layout(splice_target_calls(s), reached->items[i], role))
            LIST_PUSH(s->arena, users, reached->items[i]);
    *lender = users.count ? find_lender(s, kernel, &users, role) : 0;
    if (*lender || !users.count)
        return true;

    const uint32_t *newcomer = users.items;
    call_graph_reach(splice_target_calls(s), kernel, &before);
    while (call_graph_reached(splice_target_calls(s), *newcomer))
        newcomer++;
    return refuse(s->err,
                  "kernel " NAME_FORMAT " would now call " NAME_FORMAT ", which may use the shared memory "
                  "or literals of other kernels; " LINK_WHOLE_MODULE,
                  function_at(s->target, kernel)->name, function_at(s->target, *newcomer)->name);
}

struct kernel_layout {
    const struct cubin *cubin;
    uint32_t kernel;
    uint32_t section;
    uint32_t misfit; /* a function of the result that was linked for another layout, or 0 */
};

static struct kernel_layout layout_of(const struct cubin *cubin, uint32_t kernel, enum role role)
{
    return (struct kernel_layout){cubin, kernel, function_at(cubin, kernel)->own[SASS][role], 0};
}

/* Whether code that was linked for `part` finds all that it expects in `whole`, whatever else uses that. */
static bool includes(const struct kernel_layout *whole, const struct kernel_layout *part, enum role role)
{
    const struct span a = section_bytes(whole->cubin, whole->section), b = section_bytes(part->cubin, part->section);

    /* Where nothing is static, all share the dynamic part. */
    if (role == ROLE_SHARED)
        return whole->section && part->section && a.size == b.size && a.size == cubin_reserved_shared(whole->cubin);
    return !cubin_has_mercury(whole->cubin) && b.size && b.size <= a.size && span_equal(span_of(a.data, b.size), b);
}

/* For a kernel that stays: its namesake if that can call `function`, or else any kernel that can; or 0. */
static uint32_t find_donor_kernel(struct splice *s, uint32_t kernel, uint32_t function)
{
    id_list callers = {0};
    uint32_t found = 0;

    call_graph_reach_back(splice_donor_calls(s), function, &callers);
    for (size_t i = 0; i < callers.count; i++)
        if (function_at(s->donor, callers.items[i])->kernel &&
            (!found || pairing_namesake(s->pairing, callers.items[i]) == kernel))
            found = callers.items[i];
    return found;
}

/* By result function id: those that the donor's kernel can call with the very same code, and so the same offsets. */
static const bool *find_linked_with(struct splice *s, uint32_t donor_kernel)
{
    bool *linked = ARENA_NEW(s->arena, bool, s->result->functions.count);
    id_list reached = {0};

    if (donor_kernel)
        call_graph_reach(splice_donor_calls(s), donor_kernel, &reached);
    for (size_t i = 0; i < reached.count; i++) {
        const uint32_t id = reached.items[i], namesake = pairing_namesake(s->pairing, id);

        linked[s->destination[id]] = true;
        if (namesake && namesake != AMBIGUOUS && !s->source[namesake] &&
            span_equal(function_code(s->target, function_at(s->target, namesake)),
                       function_code(s->donor, function_at(s->donor, id))))
            linked[namesake] = true;
    }
    return linked;
}

static bool adopt_layout(struct splice *s, uint32_t id, const struct kernel_layout *layout, enum role role)
{
    const struct function *kernel = function_at(s->result, id);
    const struct span bytes = section_bytes(layout->cubin, layout->section);
    const struct buffer contents = role == ROLE_SHARED ? (struct buffer){.size = bytes.size} : buffer_borrow(bytes);

    if (role == ROLE_LITERALS && span_equal(bytes, section_bytes(s->result, kernel->own[SASS][role])))
        return true;
    if (role == ROLE_LITERALS && (cubin_has_mercury(s->result) || relocation_count(layout->cubin, layout->section) ||
                                  relocation_count(s->result, kernel->own[SASS][role])))
        return refuse(s->err,
                      "kernel " NAME_FORMAT " needs other jump tables or literals for its callees, and they hold "
                      "addresses; " LINK_WHOLE_MODULE,
                      kernel->name);
    set_layout_section(s, id, role, layout->section ? &contents : NULL,
                       section_at(layout->cubin, layout->section)->alignment);
    return true;
}

static bool reconcile(struct splice *s, const id_list *reached, enum role role)
{
    const uint32_t kernel = reached->items[0];
    uint32_t donor_kernel = s->source[kernel];
    id_list dependent = {0}, before = {0};

    for (size_t i = 0; i < reached->count; i++) {
        const uint32_t id = reached->items[i], source = s->source[id];

        if (!depends_on_layout(source ? splice_donor_calls(s) : splice_target_calls(s), source ? source : id, role))
            continue;
        LIST_PUSH(s->arena, dependent, id);
        if (source && !donor_kernel)
            donor_kernel = find_donor_kernel(s, kernel, source);
    }
    if (!dependent.count)
        return true;

    struct kernel_layout ours = layout_of(s->target, kernel, role), theirs = layout_of(s->donor, donor_kernel, role);
    const bool *linked_with_theirs = find_linked_with(s, donor_kernel);
    call_graph_reach(splice_target_calls(s), kernel, &before);
    for (size_t i = 0; i < dependent.count; i++) {
        const uint32_t id = dependent.items[i];
        const bool linked_with_ours = !s->source[id] && call_graph_reached(splice_target_calls(s), id);

        if (!linked_with_ours && !(linked_with_theirs[id] && includes(&ours, &theirs, role)))
            ours.misfit = id;
        if (!linked_with_theirs[id] && !(linked_with_ours && includes(&theirs, &ours, role)))
            theirs.misfit = id;
    }

    const struct kernel_layout *present = s->source[kernel] ? &theirs : &ours,
                               *other = s->source[kernel] ? &ours : &theirs;
    if (!present->misfit)
        return true;
    if (!other->misfit)
        return adopt_layout(s, kernel, other, role);
    if (!s->source[kernel] && theirs.misfit == kernel && donor_kernel &&
        pairing_namesake(s->pairing, donor_kernel) == kernel)
        return refuse(s->err, NAME_FORMAT " was linked with another version of its kernel; replace " NAME_FORMAT " too",
                      function_at(s->result, present->misfit)->name, function_at(s->result, kernel)->name);
    return refuse(s->err,
                  "kernel " NAME_FORMAT " can call " NAME_FORMAT ", which was linked for another layout of the "
                  "kernel's %s; " LINK_WHOLE_MODULE,
                  function_at(s->result, kernel)->name, function_at(s->result, present->misfit)->name,
                  role == ROLE_SHARED ? "shared memory" : "literals");
}

bool reconcile_layouts(struct splice *s, const id_list *reached)
{
    return reconcile(s, reached, ROLE_SHARED) && reconcile(s, reached, ROLE_LITERALS);
}
