#include "bench/contest.h"

#include <math.h>

typedef struct {
    double least, mean, most;
} summary;

static summary summarise(const contest *c, contestant who)
{
    summary s = {.least = INFINITY};
    for (const double *t = c->seconds[who]; t < c->seconds[who] + c->rounds; t++)
        s = (summary){MIN(s.least, *t), s.mean + *t / c->rounds, MAX(s.most, *t)};
    return s;
}

double contest_gain(const contest *c)
{
    return 1 - summarise(c, CHALLENGER).mean / summarise(c, HOLDER).mean;
}

double contest_spread(const contest *c)
{
    summary held = summarise(c, HOLDER), tried = summarise(c, CHALLENGER);
    return MAX(held.most - held.least, tried.most - tried.least) / held.mean;
}

bool contest_leads(const contest *c, contestant who)
{
    return summarise(c, who).most < 0.99 * summarise(c, !who).least;
}

bool contest_won_by(const contest *c, contestant who)
{
    return c->rounds == CONTEST_ROUNDS && contest_leads(c, who) &&
           fabs(contest_gain(c)) > contest_spread(c);
}
