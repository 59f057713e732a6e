#include "rules/namesakes.h"

#include "cubin/names.h"

/* With no `site`, on any architecture. */
static bool any_template_takes(struct arena *arena, const struct rule *rule, const char *name, const struct site *site,
                               const struct plan_host *host)
{
    const struct replacement *replacement = rule->replacement;
    const struct template *note = replacement->donors.count ? replacement->donors.items[0].note : NULL;

    for (size_t i = 0; i < max64(rule->templates.count, 1); i++) {
        const struct template template = template_merge(note, rule->templates.count ? rule->templates.items[i] : NULL);

        if ((!site || !template.arch.sm || template.arch.sm == site->arch.sm ||
             site_serves_device(site, host, template.arch)) &&
            template_selects(arena, &template, name))
            return true;
    }
    return false;
}

const char *rule_first_namesake(struct arena *arena, const struct rule *rule, const text_list *names,
                                const struct site *site, const struct plan_host *host)
{
    struct table keys = {0};

    for (size_t i = 0; i < rule->replacement->keys.count; i++)
        table_add(arena, &keys, span_of_text(rule->replacement->keys.items[i]));
    for (size_t i = 0; i < names->count; i++)
        if (table_get(&keys, span_of_text(name_key(arena, names->items[i]))) &&
            any_template_takes(arena, rule, names->items[i], site, host))
            return names->items[i];
    return NULL;
}

const char *rule_explain_renaming(struct arena *arena, const struct rule *rule, const renaming_list *renamings,
                                  const struct site *site, const struct plan_host *host, const char **function)
{
    for (size_t i = 0; i < renamings->count; i++) {
        const struct renaming *renaming = &renamings->items[i];

        if (!any_template_takes(arena, rule, renaming->in_file, site, host) &&
            !any_template_takes(arena, rule, renaming->in_program, site, host))
            continue;
        *function = renaming->in_program;
        return arena_printf(arena,
                            "the file has it under another signature, as " NAME_FORMAT ", and the host still launches "
                            "the old one; keep its parameters, template arguments and namespace as they were, or if "
                            "it is another kernel, leave it out with -f or a template's `functions`",
                            renaming->in_file);
    }
    return NULL;
}

const char *rule_changed_signature(struct arena *arena, const struct rule *rule, const text_list *names,
                                   const char **function)
{
    const renaming_list renamings = find_renamings(arena, &rule->replacement->kernels, names);

    return rule_explain_renaming(arena, rule, &renamings, NULL, NULL, function);
}
