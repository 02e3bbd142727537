/* mailbox.h - the host's view of the mailbox in routing.h. */
#pragma once
#include "base/bump.h"
#include "device/checked_message.h"

typedef struct {
    int n_tokens, used, hidden;
} mail_shape;

mailbox mailbox_lay_out(bump *c, mail_shape most, bool checked);
checked_message mailbox_message(const mailbox *mail, mail_part part, mail_shape shape);
void mailbox_reply(mailbox_head *head, uint32_t number); /* once the sums are written */
const char *mail_fault_text(mail_fault fault);
