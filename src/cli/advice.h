/* advice.h - how a model suits this machine, which one to take, and whether the user wants it. */
#pragma once
#include "hub/catalog.h"
#include "instance/instance.h"

void describe_instance(const instance *inst, const options *o, FILE *out); /* model and plan */
void list_catalog(const options *o);

/* A small model needs no yes. `e` is NULL for a model outside the catalog, which needs --yes. */
bool may_fetch(const options *o, const catalog_entry *e);

/* The best Flash-Next that is here already, or else the one that suits the machine, or else the
 * starter. The user has agreed to its download. */
const catalog_entry *choose_model(const options *o);
