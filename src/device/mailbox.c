#include "device/mailbox.h"

#include "base/common.h"

checked_message mailbox_message(const mailbox *mail, mail_part part, mail_shape shape)
{
    void *starts[] = {mail->head ? &mail->head->miss_request : NULL, mail->uses, mail->x,
                      mail->sums};
    size_t rows = (size_t)shape.n_tokens, values = rows * (size_t)shape.hidden;
    const size_t bytes[] = {sizeof(miss_request), rows * (size_t)shape.used * sizeof *mail->uses,
                            values * sizeof *mail->x, values * sizeof *mail->sums};
    return (checked_message){starts[part], mail->checksums[part],
                             (int)(bytes[part] / sizeof(uint32_t))};
}

mailbox mailbox_lay_out(bump *c, mail_shape most, bool checked)
{
    size_t rows = (size_t)most.n_tokens, values = rows * (size_t)most.hidden;
    mailbox mail = {0};
    mail.head = BUMP_NEW(c, mailbox_head, 1);
    mail.uses = BUMP_NEW(c, expert_use, (size_t)most.used * rows);
    mail.x = BUMP_NEW(c, float, values);
    mail.sums = BUMP_NEW(c, int64_t, values);
    for (mail_part part = 0; checked && part < MAIL_PARTS; part++)
        mail.checksums[part] =
            BUMP_NEW(c, uint32_t, mailbox_message(&mail, part, most).words / PACKET_WORDS + 2);
    return mail;
}

void mailbox_reply(mailbox_head *head, uint32_t number)
{
    for (int flag = 0; flag < REPLY_FLAGS; flag++)
        __atomic_store_n(&head->replied[flag].number, number, __ATOMIC_RELEASE);
}

const char *mail_fault_text(mail_fault fault)
{
    return fault == MAIL_TORN ? "the CPU's reply did not reach the card whole"
                              : "the CPU's workers did not deliver their experts";
}
