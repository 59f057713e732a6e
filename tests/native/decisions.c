/* `step LOADED RUNNING PLANNED FLAG...` prints the step, and `states EVENT...` the state after each event. */
#include "rules/decide.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct body body(const char *text)
{
    return (struct body){strtoull(text, NULL, 10), strchr(text, '!')};
}

static bool has(char **words, const char *flag)
{
    while (*words && strcmp(*words, flag) != 0)
        words++;
    return *words;
}

int main(int argc, char **argv)
{
    static const char *const steps[] = {"keep", "restore", "swap", "refuse", "stop"};
    static const char *const states[] = {"planned", "loaded", "waiting", "running", "refused"};
    enum swap_state state = SWAP_PLANNED;

    if (argc >= 5 && strcmp(argv[1], "step") == 0)
        return puts(steps[decide_step(&(struct situation){body(argv[2]).id, body(argv[3]), body(argv[4]),
                                                          has(argv, "alternates"), has(argv, "unusable"),
                                                          has(argv, "borrows")})]) < 0;
    for (int i = 2; i < argc; i++) {
        state = swap_state_after(state, argv[i][0] == 'l'   ? SWAP_LOADS
                                        : argv[i][0] == 'f' ? SWAP_FAILS
                                                            : SWAP_IS_PUBLISHED);
        printf("%s ", states[state]);
    }
    return 0;
}
