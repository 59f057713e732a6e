/* Refuses what cannot be shown to equal a rebuild: other modules, other contracts with the host, unknown content. */
#include "base/text.h"
#include "cubin/function.h"
#include "splice/housing.h"
#include "splice/passes.h"

#include <stdio.h>

struct toolkit_name {
    char text[32];
};

static struct toolkit_name toolkit_name(const struct cubin *cubin)
{
    const unsigned version = cubin_toolkit(cubin);
    struct toolkit_name name;

    if (version)
        snprintf(name.text, sizeof name.text, "CUDA %u.%u", version / 10, version % 10);
    else
        snprintf(name.text, sizeof name.text, "CUDA %s", cubin_abi(cubin) == ABI_OLD ? "12" : "13");
    return name;
}

static bool check_module_content(const struct cubin *cubin, const char *which, struct error *err)
{
    if (cubin->header.e_type != ET_REL && cubin->header.e_type != ET_EXEC)
        return refuse(err, "%s has ELF type %#x (ptxas -ewp?), which is not understood; compile without -ewp", which,
                      cubin->header.e_type);
    if (!cubin->layout_understood || !cubin->module[SASS][ROLE_INFO] || cubin->style.section_table_first)
        return refuse(err,
                      "%s is not laid out as ptxas and nvlink do it, so it is not understood; replace the whole "
                      "file instead",
                      which);
    return true;
}

/* The result is in the replacement's own format, so the two toolkits need not agree. */
static bool check_assembled_target(const struct cubin *target, const struct cubin *donor, struct error *err)
{
    if (!is_lone_kernel(target))
        return refuse(err, "the program's cubin was not made by ptxas or nvlink, and holds more than one kernel's "
                           "code, so it is not understood; replace the whole file instead");
    if (cubin_is_relocatable(donor))
        return refuse_as_compiled(
            err, "compile it without -rdc",
            "the replacement is relocatable, and the program's cubin has nothing to link it with");
    return check_module_content(donor, "the replacement", err);
}

bool splice_check_modules(const struct cubin *target, const struct cubin *donor, struct error *err)
{
    if (!arch_fits(donor->arch, target->arch))
        return refuse(err, "built for %s, but the program loads %s code; rebuild with -arch=%s",
                      arch_name(donor->arch).text, arch_name(target->arch).text, arch_name(target->arch).text);
    if (target->assembled)
        return check_assembled_target(target, donor, err);
    if (cubin_abi(target) != cubin_abi(donor))
        return refuse(err,
                      "built by %s (ELF ABI %u), but the program's code is from %s (ABI %u); rebuild with a "
                      "CUDA %s toolkit",
                      toolkit_name(donor).text, cubin_abi(donor), toolkit_name(target).text, cubin_abi(target),
                      cubin_abi(target) == ABI_OLD ? "12" : "13");
    if (!check_module_content(target, "the program's cubin", err) ||
        !check_module_content(donor, "the replacement", err))
        return false;
    if (cubin_has_mercury(target) != cubin_has_mercury(donor))
        return refuse(err, "only one of the replacement and the program's code has Mercury sections; rebuild with %s",
                      toolkit_name(target).text);
    if (cubin_is_relocatable(target) && !cubin_is_relocatable(donor))
        return refuse(err, "the program's code is relocatable and the replacement is not; rebuild with -rdc=true");
    return true;
}

static const char *describe_parameters(struct arena *arena, const parameter_list *parameters)
{
    text_list sizes = {0};

    for (size_t i = 0; i < parameters->count; i++)
        LIST_PUSH(arena, sizes, arena_printf(arena, "%u@%u", parameters->items[i].size, parameters->items[i].offset));
    return text_join(arena, &sizes, 24);
}

static bool check_parameters(struct splice *s, const struct function *ours, const struct function *theirs)
{
    const parameter_list a = function_parameters(s->arena, s->target, ours);
    const parameter_list b = function_parameters(s->arena, s->donor, theirs);
    struct attribute our_bank, their_bank;

    attribute_find(s->target, ours->own[SASS][ROLE_INFO], ATTR_PARAM_CBANK, &our_bank);
    attribute_find(s->donor, theirs->own[SASS][ROLE_INFO], ATTR_PARAM_CBANK, &their_bank);
    if (span_equal(span_of(a.items, a.count * sizeof *a.items), span_of(b.items, b.count * sizeof *b.items)) &&
        attribute_word(&our_bank, 1) == attribute_word(&their_bank, 1))
        return true;
    return refuse(s->err,
                  "its parameters are (%s) as bytes@offset, but the program passes (%s); keep the parameter list, "
                  "or rebuild the program",
                  describe_parameters(s->arena, &b), describe_parameters(s->arena, &a));
}

static const char *describe_dimensions(struct arena *arena, struct dimensions d)
{
    return d.x ? arena_printf(arena, "%ux%ux%u", d.x, d.y, d.z) : "none";
}

static bool check_dimensions(struct splice *s, const struct function *ours, const struct function *theirs,
                             uint8_t attribute, const char *what)
{
    const struct dimensions a = function_dimensions(s->target, ours, attribute);
    const struct dimensions b = function_dimensions(s->donor, theirs, attribute);

    if (a.x == b.x && a.y == b.y && a.z == b.z)
        return true;
    return refuse(s->err, "its %s is %s, but the original's is %s, and the program launches it so; keep the original's",
                  what, describe_dimensions(s->arena, b), describe_dimensions(s->arena, a));
}

static bool check_block(struct splice *s, const struct function *ours, const struct function *theirs)
{
    const uint32_t our_limit = function_thread_limit(s->target, ours),
                   their_limit = function_thread_limit(s->donor, theirs);

    if (!check_dimensions(s, ours, theirs, ATTR_REQNTID, "required block size")) {
        error_add_way_out(s->err, "or give it a block of its own with `cubinshim build --block`");
        return false;
    }
    return their_limit >= our_limit ||
           refuse(s->err,
                  "its thread limit is %u, but the program may launch up to %u in a block; keep the "
                  "original's __launch_bounds__, or give it a block of its own with `cubinshim build --block`",
                  their_limit, our_limit);
}

static bool check_clusters(struct splice *s, const struct function *ours, const struct function *theirs)
{
    static const uint8_t cluster_modes[] = {ATTR_EXPLICIT_CLUSTER, ATTR_BLOCKS_ARE_CLUSTERS};
    const uint32_t our_info = ours->own[SASS][ROLE_INFO], their_info = theirs->own[SASS][ROLE_INFO];
    struct attribute unused;

    if (!check_dimensions(s, ours, theirs, ATTR_CTA_PER_CLUSTER, "cluster shape"))
        return false;
    for (size_t i = 0; i < COUNT_OF(cluster_modes); i++)
        if (attribute_find(s->target, our_info, cluster_modes[i], &unused) !=
            attribute_find(s->donor, their_info, cluster_modes[i], &unused))
            return refuse(s->err, "only one of it and the original must be launched as clusters; keep the original's "
                                  "cluster attributes");

    const uint32_t our_rank = attribute_number(s->target, our_info, ATTR_MAX_CLUSTER_RANK);
    const uint32_t their_rank = attribute_number(s->donor, their_info, ATTR_MAX_CLUSTER_RANK);
    if (their_rank && (!our_rank || their_rank < our_rank))
        return refuse(s->err,
                      "it allows only %u blocks in a cluster, which is fewer than the original; keep the "
                      "original's __launch_bounds__",
                      their_rank);
    return true;
}

static bool check_pair(struct splice *s, const struct splice_pair *pair)
{
    const struct function *ours = function_at(s->target, pair->target), *theirs = function_at(s->donor, pair->donor);
    const size_t our_size = function_code(s->target, ours).size, their_size = function_code(s->donor, theirs).size;

    if (s->source[pair->target] || s->destination[pair->donor])
        return refuse(s->err, "two functions of the replacement stand for it; pick one");
    if (ours->kernel != theirs->kernel)
        return refuse(s->err, "it is a %s in the program and not in the replacement; declare it as the program does",
                      ours->kernel ? "kernel" : "device function");
    if (pair->exact_size && our_size != their_size)
        return refuse(s->err, "its code has %zu bytes and the original's %zu; drop exact_size to allow that",
                      their_size, our_size);
    return !ours->kernel || (check_parameters(s, ours, theirs) && check_clusters(s, ours, theirs) &&
                             (pair->own_block || check_block(s, ours, theirs)));
}

bool check_pairs(struct splice *s)
{
    for (s->culprit = 0; s->culprit < s->pair_count; s->culprit++) {
        const struct splice_pair *pair = &s->pairs[s->culprit];

        if (!check_pair(s, pair))
            return false;
        splice_add_move(s, pair->donor, pair->target);
    }
    return true;
}

/* A record that we do not know may hold an index, or a promise to the host. The old body can vouch for it. */
static bool attribute_is_safe(const struct splice *s, uint32_t old_info, const struct attribute *attribute)
{
    struct attribute old;

    return attribute_types[attribute->id].kind != ATTRIBUTE_UNKNOWN ||
           (attribute->format != FORMAT_SIZED && attribute_find(s->target, old_info, attribute->id, &old));
}

bool check_content(struct splice *s, const struct move *move)
{
    const struct function *theirs = function_at(s->donor, move->donor);
    /* A new callee has no old body, so the first function that was asked for stands in. */
    const bool added = move->result >= s->target->functions.count;
    const struct function *ours = function_at(s->target, added ? s->pairs[0].target : move->result);
    struct attribute attribute;

    if (theirs->foreign_section || (!added && ours->foreign_section))
        return refuse(s->err, "its section " NAME_FORMAT " is not understood; rebuild the program instead",
                      theirs->foreign_section ? section_at(s->donor, theirs->foreign_section)->name
                                              : section_at(s->target, ours->foreign_section)->name);
    FOR_EACH_SIDE (side)
        FOR_EACH_ATTRIBUTE (attribute, s->donor, theirs->own[side][ROLE_INFO])
            if (!attribute_is_safe(s, ours->own[side][ROLE_INFO], &attribute))
                return refuse(s->err,
                              "its attribute %#04x is not understood; avoid texture and surface references, and "
                              "build with %s as the program was",
                              attribute.id, toolkit_name(s->target).text);
    if (cubin_has_mercury(s->donor) && !theirs->own[MERCURY][ROLE_CODE])
        return refuse(s->err, "it has no Mercury capsule; rebuild it with ptxas");
    return true;
}
