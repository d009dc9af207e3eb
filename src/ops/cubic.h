/* Keys's cubic interpolation kernel. */
#pragma once

/* `slope` is that of the kernel at a distance of 1. */
static inline float qs_cubic_weight(float distance, float slope)
{
    if (distance <= 1)
        return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
    return distance < 2 ? slope * (((distance - 5) * distance + 8) * distance - 4) : 0;
}
