#include "gpu/mailbox.h"

parcel mailbox_parcel(const mailbox *mail, mail_part part, mail_shape shape)
{
    void *starts[] = {mail->head ? &mail->head->question : NULL, mail->uses, mail->x, mail->sums};
    size_t rows = (size_t)shape.rows, values = rows * (size_t)shape.hidden;
    const size_t bytes[] = {sizeof(question), rows * (size_t)shape.used * sizeof *mail->uses,
                            values * sizeof *mail->x, values * sizeof *mail->sums};
    return (parcel){starts[part], mail->seals[part], (int)(bytes[part] / sizeof(uint32_t))};
}

mailbox mailbox_carve(carver *c, mail_shape most, bool checked)
{
    size_t rows = (size_t)most.rows, values = rows * (size_t)most.hidden;
    mailbox mail = {0};
    mail.head = CARVE(c, mailbox_head, 1);
    mail.uses = CARVE(c, expert_use, (size_t)most.used * rows);
    mail.x = CARVE(c, float, values);
    mail.sums = CARVE(c, int64_t, values);
    for (mail_part part = 0; checked && part < MAIL_PARTS; part++)
        mail.seals[part] =
            CARVE(c, uint32_t, mailbox_parcel(&mail, part, most).words / SHEET_WORDS + 2);
    return mail;
}

void mailbox_answer(mailbox_head *head, uint32_t number)
{
    for (int flag = 0; flag < ANSWER_FLAGS; flag++)
        __atomic_store_n(&head->answered[flag].number, number, __ATOMIC_RELEASE);
}

const char *mail_fault_text(mail_fault fault)
{
    return fault == MAIL_TORN ? "the CPU's answer did not reach the card whole"
                              : "the CPU's workers did not deliver their experts";
}
