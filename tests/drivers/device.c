// With a GPU, a step works. Without one, the failure is a code.
#include <stdio.h>

#include "Plate.h"

int main(void) {
  om_Plate_handle* plate;
  const double* u;
  int32_t count = 0;
  if (om_Plate_create(&plate, NULL) == om_Plate_DEVICE_ERROR) return !*om_Plate_message();
  if (om_Plate_use_stream(plate, NULL) || om_Plate_run_step(plate, 2) || om_Plate_wait(plate) ||
      om_Plate_read_u(plate, om_Plate_ON_DEVICE, &u, NULL, NULL) ||
      om_Plate_get_count(plate, &count)) {
    fputs(om_Plate_message(), stderr);
  }
  om_Plate_destroy(plate);
  return count != 2;
}
