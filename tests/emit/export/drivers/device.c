// With a GPU, a step works. Without one, the failure is a code.
#include <stdio.h>

#include "Ripple.h"

int main(void) {
  om_Ripple_handle* sim;
  const double* u;
  int32_t count = 0;
  if (om_Ripple_create(&sim, NULL) == om_Ripple_DEVICE_ERROR) return !*om_Ripple_message();
  if (om_Ripple_use_stream(sim, NULL) || om_Ripple_run_step(sim, 2) || om_Ripple_wait(sim) ||
      om_Ripple_read_u(sim, om_Ripple_ON_DEVICE, &u, NULL, NULL) ||
      om_Ripple_get_count(sim, &count)) {
    fputs(om_Ripple_message(), stderr);
  }
  om_Ripple_destroy(sim);
  return count != 2;
}
