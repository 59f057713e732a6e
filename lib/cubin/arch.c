#include "cubin/arch.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define OLDEST_PTX_TARGET 10u
/* A smaller number from a user is more likely half of one, such as 12 for 12.1. */
#define OLDEST_NAMED_CHIP 30u

struct arch_name arch_name(struct arch arch)
{
    struct arch_name name;

    snprintf(name.text, sizeof name.text, "sm_%u%.1s", arch.sm, &arch.suffix);
    return name;
}

bool arch_parse_target(const char *text, struct arch *arch)
{
    unsigned sm = 0;

    text += strncasecmp(text, "sm", 2) == 0 ? 2 : strncasecmp(text, "compute", 7) == 0 ? 7 : 0;
    text += *text == '_' || *text == '-';
    for (; is_digit(*text) && sm < 1000; text += text[1] == '.' && is_digit(text[2]) ? 2 : 1)
        sm = sm * 10 + (unsigned)(*text - '0');

    const char suffix = (char)tolower((unsigned char)*text);
    *arch = (struct arch){sm, suffix};
    return sm >= OLDEST_PTX_TARGET && sm <= 255 && (!suffix || ((suffix == 'a' || suffix == 'f') && !text[1]));
}

bool arch_parse(const char *text, struct arch *arch)
{
    return arch_parse_target(text, arch) && arch->sm >= OLDEST_NAMED_CHIP;
}

bool arch_fits(struct arch replacement, struct arch target)
{
    return replacement.sm == target.sm && (replacement.suffix != 'a' || target.suffix == 'a');
}

bool arch_cubin_runs_on(struct arch cubin, unsigned device_sm)
{
    return cubin.suffix == 'a' ? cubin.sm == device_sm : cubin.sm / 10 == device_sm / 10 && cubin.sm <= device_sm;
}

bool arch_ptx_runs_on(struct arch ptx, unsigned device_sm)
{
    return ptx.suffix ? arch_cubin_runs_on(ptx, device_sm) : ptx.sm <= device_sm;
}

unsigned arch_rank(struct arch arch)
{
    return arch.sm * 2 + (arch.suffix == 'a');
}

bool arch_is_preferred(struct arch later, struct arch earlier)
{
    return arch_rank(later) != arch_rank(earlier) ? arch_rank(later) > arch_rank(earlier)
                                                  : later.suffix && !earlier.suffix;
}
