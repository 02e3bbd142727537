/* An engine with a card leaves a processor to the thread that spins until the card is done. */
#include "base/topology.h"
#include "golden.h"

static golden g;

static int workers_for(const char *device_name, int asked)
{
    engine_config config = {.device = device_name, .workers = asked, .affinity = AFFINITY_ALL};
    engine_free(g.engine);
    assert_ok(g.engine = engine_new(g.model, g.tokenizer, &config, &err));
    return engine_workers(g.engine);
}

static void only_a_card_takes_a_processor_from_the_workers(void **state)
{
    (void)state;
    int all = topology_places(AFFINITY_ALL).offered;
    golden_open(&g, "qwen35moe-tiny");
    assert_int_equal(workers_for("cpu", 0), all);
    assert_int_equal(workers_for("emu", 0), MAX(all - 1, 1));
    assert_int_equal(workers_for("emu", all), all);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_card_takes_a_processor_from_the_workers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
