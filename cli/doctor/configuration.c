#include "doctor/doctor.h"

void examine_configuration(struct examination *e, const struct snapshot *snapshot)
{
    if (snapshot->config->problem)
        finding(e, FINDING_PROBLEM, "configuration", "%s", snapshot->config->problem);
    for (enum option_id id = 0; id < OPTIONS; id++)
        finding(e, FINDING_OK, "configuration", "%s: %s", option_specs[id].flag,
                setting_text(e->arena, id, &snapshot->config->settings.of[id]));
    for (size_t i = 0; i < snapshot->warnings.count; i++)
        finding(e, FINDING_PROBLEM, "configuration", "%s", snapshot->warnings.items[i]);
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct rule *rule = &snapshot->rules.list.items[i];

        if (!rule->replacement->problem)
            finding(e, FINDING_OK, "configuration", "replacement %s: %s, %zu function(s), %s", rule->replacement->name,
                    replacement_architectures(e->arena, rule->replacement), rule->replacement->keys.count,
                    rule->templates.count || rule->replacement->donors.items[0].note ? "with a template"
                                                                                     : "no template");
    }
}
