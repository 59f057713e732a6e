#include "host/tally.h"

#define MOST_PROBES 32u

struct tally_cell *tally_find(struct tally_cell *cells, size_t count, uint64_t hash, bool claim)
{
    hash |= !hash;
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        struct tally_cell *cell = &cells[(hash + probe) & (count - 1)];
        uint64_t held = cell->hash;

        if (!held && !claim)
            return NULL;
        if ((!held && atomic_compare_exchange_strong(&cell->hash, &held, hash)) || held == hash)
            return cell;
    }
    return NULL;
}
