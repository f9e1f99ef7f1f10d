// The cases of unmapping-races.c.
#pragma once

void replacement_under_traffic(void);
void freeing_while_the_library_allocates(void);
void opening_while_threads_map(void);
