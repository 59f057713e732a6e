#include "replay/channel.h"

#include <unistd.h>

static void send_as(struct channel *channel, enum message_kind kind, double limit_s)
{
    struct message message = channel->message;

    message.kind = kind;
    message.limit_s = limit_s;
    if (write(channel->fd, &message, sizeof message) != sizeof message)
        _exit(1);
}

void channel_enter(struct channel *channel, enum stage stage, size_t record, size_t trial)
{
    channel->message = (struct message){.stage = stage, .record = record, .trial = trial};
    send_as(channel, MESSAGE_STAGE, 0);
}

void channel_limit(struct channel *channel, double seconds)
{
    send_as(channel, MESSAGE_STAGE, seconds);
}

void channel_send(struct channel *channel, enum message_kind kind, const struct finding *finding)
{
    channel->message.finding = *finding;
    send_as(channel, kind, 0);
}
