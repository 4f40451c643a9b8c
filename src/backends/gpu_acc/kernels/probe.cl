/* Compiles only where the device has the instructions that it is built for. */
KERNEL(int a) {
  sums s = *AS(sums, arena);
  words w = *AS(words, tables);
  multiply(&s, &w);
  *AS(sums, arena) = s;
}
