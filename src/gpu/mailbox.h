/* mailbox.h - the host's view of the mailbox in kernel_args.h. */
#pragma once
#include "base/carver.h"
#include "gpu/parcel.h"

typedef struct {
    int rows, used, hidden;
} mail_shape;

mailbox mailbox_carve(carver *c, mail_shape most, bool checked);
parcel mailbox_parcel(const mailbox *mail, mail_part part, mail_shape shape);
void mailbox_answer(mailbox_head *head, uint32_t number); /* once the sums are written */
const char *mail_fault_text(mail_fault fault);
