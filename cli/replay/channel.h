/* What the worker tells the command, which knows from that whom to blame if the worker dies or hangs. */
#pragma once

#include "replay/replay.h"

enum stage { STAGE_START, STAGE_ORIGINAL, STAGE_PROBED, STAGE_SCRAMBLED, STAGE_CANDIDATE };

enum message_kind {
    MESSAGE_STAGE,   /* it is in that stage; with `limit_s`, for so long at most */
    MESSAGE_FINDING, /* of the stage: its trial's, or else that of all the record's trials */
    MESSAGE_FAULT,   /* in the stage, with the finding's reason. The worker then ends. */
};

struct message {
    enum message_kind kind;
    enum stage stage;
    size_t record, trial;
    double limit_s;
    struct finding finding;
};

struct channel {
    int fd;
    struct message message;
};

void channel_enter(struct channel *channel, enum stage stage, size_t record, size_t trial);

/* 0 for none. */
void channel_limit(struct channel *channel, double seconds);

void channel_send(struct channel *channel, enum message_kind kind, const struct finding *finding);
