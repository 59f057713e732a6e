#include "rules/template.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "cubin/names.h"
#include "cubin/notes.h"
#include "rules/options.h"

#include <fnmatch.h>
#include <strings.h>

const char *const promise_keys[PROMISES] = {"exact_size", "separate", "same_captures", "independent"};

enum {
    KEY_NAME = PROMISES,
    KEY_REPLACEMENT,
    KEY_FUNCTIONS,
    KEY_CUBIN,
    KEY_CODE,
    KEY_MODULE,
    KEY_ARCH,
    FIRST_SHAPE_KEY
};
enum { KEYS = FIRST_SHAPE_KEY + SHAPE_KEYS };

static bool parse_functions(struct arena *arena, const struct yaml_file *file, const yaml_node_t *node,
                            text_list *globs)
{
    yaml_node_list items = {0};

    if (!yaml_items(file, node, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        const char *glob = yaml_text(file, items.items[i], "each of functions");

        if (!glob)
            return false;
        LIST_PUSH(arena, *globs, arena_strdup(arena, glob));
    }
    return items.count || yaml_invalid(file, node, "functions is empty; leave it out to take all that differ");
}

static bool parse_code(struct arena *arena, const struct yaml_file *file, const yaml_node_t *node, struct pin *pin)
{
    yaml_node_list items = {0};

    if (!yaml_items(file, node, &items))
        return false;
    pin->kind = PIN_HASHES;
    for (size_t i = 0; i < items.count; i++) {
        const char *text = yaml_text(file, items.items[i], "each of code");
        struct identity identity;

        if (!text)
            return false;
        if (items.count == 1 && strcasecmp(text, "any") == 0) {
            pin->kind = PIN_ANY;
            break;
        }
        if (!identity_parse(text, &identity))
            return yaml_invalid(file, items.items[i],
                                "code " NAME_FORMAT " is neither `any`, nor a pin or a hash of 16 hexadecimal digits, "
                                "as `cubinshim inspect` prints them",
                                text);
        LIST_PUSH(arena, pin->hashes, identity);
    }
    return items.count || yaml_invalid(file, node, "code is empty; give a hash, or `any`");
}

static bool parse_shape(const struct yaml_file *file, const yaml_node_t *node, enum shape_key key,
                        struct own_shape *shape)
{
    yaml_node_list items = {0};
    struct buffer joined = {0};
    struct error cause;

    if (!yaml_items(file, node, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        const char *text = yaml_text(file, items.items[i], shape_keys[key]);

        if (!text)
            return false;
        buffer_printf(file->arena, &joined, "%s%s", i ? "," : "", text);
    }
    return own_shape_parse(shape, key, buffer_text(file->arena, &joined), &cause) ||
           yaml_invalid(file, node, "%s", cause.text);
}

static bool parse_value(struct arena *arena, const struct yaml_file *file, const yaml_node_t *node, int key,
                        const char *text, const char *base, struct template *template)
{
    struct identity hash;
    struct error cause;
    int value;

    switch (key) {
    case KEY_NAME:
        template->name = arena_strdup(arena, text);
        return true;
    case KEY_REPLACEMENT:
        template->replacement = arena_strdup(arena, text + (text_starts_with(text, "./") ? 2 : 0));
        return !strchr(template->replacement, '/') ||
               yaml_invalid(file, node,
                            "replacement is the name of a file in the watched directory, and cannot be a path");
    case KEY_CUBIN:
        template->pin = (struct pin){.kind = PIN_REFERENCE, .path = base ? path_join(arena, base, text) : NULL};
        return base || yaml_invalid(file, node, "a note cannot name a reference cubin");
    case KEY_MODULE:
        if (!identity_parse(text, &hash) || hash.reach)
            return yaml_invalid(file, node, "module " NAME_FORMAT " is not a hash of 16 hexadecimal digits", text);
        template->pin.module = hash.code;
        return true;
    case KEY_ARCH:
        return arch_parse(text, &template->arch) ||
               yaml_invalid(file, node, "arch " NAME_FORMAT " is not like sm_120", text);
    default:
        if (!switch_parse(text, &value, &cause))
            return yaml_invalid(file, node, "%s: %s", promise_keys[key], cause.text);
        template->promised[key] = value;
        template->promise_given[key] = true;
        return true;
    }
}

bool template_parse(struct arena *arena, const struct yaml_file *file, const yaml_node_t *node, const char *base,
                    struct template *template)
{
    const char *keys[KEYS] = {[KEY_NAME] = "name",
                              [KEY_REPLACEMENT] = "replacement",
                              [KEY_FUNCTIONS] = "functions",
                              [KEY_CUBIN] = "cubin",
                              [KEY_CODE] = "code",
                              [KEY_MODULE] = "module",
                              [KEY_ARCH] = "arch"};
    const yaml_node_t *values[KEYS];

    memcpy(keys, promise_keys, sizeof promise_keys);
    memcpy(keys + FIRST_SHAPE_KEY, shape_keys, sizeof shape_keys);
    *template = (struct template){.line = node->start_mark.line + 1};
    if (!yaml_fields(file, node, keys, KEYS, values))
        return false;
    if (values[KEY_CUBIN] && values[KEY_CODE])
        return yaml_invalid(file, values[KEY_CODE], "give either cubin or code, not both");
    for (enum shape_key key = 0; key < SHAPE_KEYS; key++)
        if (values[FIRST_SHAPE_KEY + key] && !parse_shape(file, values[FIRST_SHAPE_KEY + key], key, &template->shape))
            return false;
    for (int key = 0; key < FIRST_SHAPE_KEY; key++) {
        if (!values[key] || key == KEY_FUNCTIONS || key == KEY_CODE)
            continue;

        const char *text = yaml_text(file, values[key], keys[key]);
        if (!text || !parse_value(arena, file, values[key], key, text, base, template))
            return false;
    }
    return (!values[KEY_FUNCTIONS] || parse_functions(arena, file, values[KEY_FUNCTIONS], &template->functions)) &&
           (!values[KEY_CODE] || parse_code(arena, file, values[KEY_CODE], &template->pin));
}

struct template template_merge(const struct template *under, const struct template *over)
{
    if (!under && !over)
        return (struct template){0};
    if (!under || !over)
        return under ? *under : *over;

    struct template merged = *over;
    merged.from_build = under->from_build;
    merged.shape = own_shape_merge(under->shape, &over->shape);
    if (!over->functions.count)
        merged.functions = under->functions;
    if (over->pin.kind == PIN_NONE)
        merged.pin = under->pin;
    if (over->pin.module)
        merged.pin.module = over->pin.module;
    if (!over->arch.sm)
        merged.arch = under->arch;
    for (int promise = 0; promise < PROMISES; promise++)
        if (!over->promise_given[promise])
            merged.promised[promise] = under->promised[promise];
    return merged;
}

static bool glob_matches(const char *glob, const char *name)
{
    return strpbrk(glob, "*?[\\") ? fnmatch(glob, name, 0) == 0 : text_equal(glob, name);
}

bool template_selects(struct arena *arena, const struct template *template, const char *function)
{
    const char *key = name_key(arena, function);

    for (size_t i = 0; i < template->functions.count; i++) {
        const char *glob = template->functions.items[i];

        if (glob_matches(glob, function) || (key != function && text_equal(name_key(arena, glob), key)))
            return true;
    }
    return template->functions.count == 0;
}

const char *glob_for_name(struct arena *arena, const char *name)
{
    struct buffer glob = {0};

    for (; *name; name++) {
        if (strchr("*?[\\", *name))
            buffer_append(arena, &glob, span_of_text("\\"));
        buffer_append(arena, &glob, span_of(name, 1));
    }
    return buffer_text(arena, &glob);
}

const char *template_text(struct arena *arena, const struct template *template)
{
    struct buffer text = {0};

    if (template->replacement)
        buffer_printf(arena, &text, "replacement: %s, ", text_quoted(arena, template->replacement));
    buffer_printf(arena, &text, "functions: [");
    for (size_t i = 0; i < template->functions.count; i++)
        buffer_printf(arena, &text, "%s%s", i ? ", " : "", text_quoted(arena, template->functions.items[i]));
    buffer_printf(arena, &text, "], code: [");
    for (size_t i = 0; i < template->pin.hashes.count; i++)
        buffer_printf(arena, &text, "%s\"%s\"", i ? ", " : "", identity_text(arena, template->pin.hashes.items[i]));
    buffer_printf(arena, &text, "]");
    if (template->pin.module)
        buffer_printf(arena, &text, ", module: \"" HASH_FORMAT "\"", template->pin.module);
    for (enum shape_key key = 0; key < SHAPE_KEYS; key++) {
        const char *value = own_shape_value(arena, &template->shape, key);

        if (value)
            buffer_printf(arena, &text, ", %s: \"%s\"", shape_keys[key], value);
    }
    for (int promise = 0; promise < PROMISES; promise++)
        if (template->promised[promise])
            buffer_printf(arena, &text, ", %s: true", promise_keys[promise]);
    return arena_printf(arena, "{%s}", buffer_text(arena, &text));
}

bool template_from_note(struct arena *arena, const struct cubin *cubin, const struct template **template,
                        struct error *err)
{
    struct span notes = cubin_own_notes(cubin);
    struct note note;

    *template = NULL;
    if (!cubin_find_section(cubin, OWN_NOTES_SECTION))
        return true;
    if (!note_next(&notes, &note) || note.type != NOTE_TYPE_TEMPLATE || note.contents.size > LIMIT_CONFIG_BYTES)
        return invalid(err, "its template note is damaged, or from a later release; build it again");

    struct yaml_file file = {.arena = arena_child(arena), .name = OWN_NOTES_SECTION, .err = err};
    struct template *parsed = ARENA_NEW(arena, struct template, 1);
    if (!yaml_file_parse(&file, note.contents) || (file.root && !template_parse(arena, &file, file.root, NULL, parsed)))
        return false;
    arena_release(file.arena);
    parsed->from_build = true;
    *template = parsed;
    return true;
}

bool template_add_note(struct cubin *cubin, const struct template *template, struct error *err)
{
    return cubin_add_own_note(cubin, NOTE_TYPE_TEMPLATE, span_of_text(template_text(cubin->arena, template)), err) &&
           (!own_shape_is_given(&template->shape) ||
            cubin_add_own_note(cubin, NOTE_TYPE_OWN_SHAPE, span_of_text(""), err));
}
