/* markdown.c - CommonMark's fences and code spans, with one liberty that models take: a fence may
 * open at the end of a line of text. */
#include "text/markdown.h"

#include <ctype.h>
#include <stdint.h>

enum { SHORTEST_FENCE = 3, CODE_INDENT = 4 };

static bool closes_fence(const markdown *m, markdown_run run)
{
    return run.leads && run.mark == m->fence.mark && run.length >= m->fence.length &&
           run.column < m->fence.column + CODE_INDENT;
}

static void end_run(markdown *m)
{
    markdown_run run = m->run;
    bool is_long = run.length >= SHORTEST_FENCE;
    m->run.length = 0;
    if (m->fence.length) {
        m->pending = closes_fence(m, run) ? run : (markdown_run){0};
    } else if (is_long && run.leads) {
        m->pending = run;
        m->span = run.length;
    } else if (run.mark == '`' && m->span == run.length) {
        m->pending.length = m->span = 0;
    } else if (run.mark == '`' && !m->span) {
        m->pending = is_long ? run : (markdown_run){0};
        m->span = run.length;
    }
}

static void end_line(markdown *m)
{
    markdown next = {.fence = m->fence, .span = m->has_text ? m->span : 0};
    if (m->pending.length)
        next = (markdown){.fence = m->fence.length ? (markdown_run){0} : m->pending};
    *m = next;
}

void markdown_step(markdown *m, char c)
{
    if (m->run.length && c != m->run.mark)
        end_run(m);
    if (c == '\n') {
        end_line(m);
        return;
    }
    bool is_blank = c == ' ' || c == '\t' || c == '\r';
    if (c == '`' || c == '~') {
        if (!m->run.length)
            m->run = (markdown_run){.mark = c, .column = m->column, .leads = !m->has_text};
        m->run.length++;
    } else if (m->fence.length ? !is_blank
                               : !m->pending.leads && !isalnum((uint8_t)c) && c != '\r') {
        m->pending.length = 0;
    }
    m->column += c == '\t' ? CODE_INDENT : 1;
    m->has_text |= !is_blank && c != '>';
    m->set_off |= !m->has_text && (c == '>' || m->column >= CODE_INDENT);
}

markdown_place markdown_next(const markdown *m)
{
    markdown settled = *m;
    if (settled.run.length)
        end_run(&settled);
    return (markdown_place){.in_fence = settled.fence.length,
                            .in_span = settled.span,
                            .set_off = m->set_off,
                            .starts_line = !m->has_text};
}
