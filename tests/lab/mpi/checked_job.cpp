// Usage: checked_job [FILE]
//
// An MPI job that checks the results of its collectives and its one-sided calls, at a size that is
// sent eagerly and at one that is not. Rank 0 prints a line for each check. With FILE, each
// rank sends nothing until that file exists, so a library that connects lazily has no QPs till
// then.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

namespace {

int rank = 0;
int ranks = 0;
bool all_right = true;

void report(const char* name, int count, bool is_right) {
  int everywhere = is_right ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  all_right &= is_right && everywhere == 1;
  if (rank == 0)
    std::printf("%s %s of %d numbers\n", everywhere == 1 ? "right" : "WRONG", name, count);
}

/// Numbers that differ by place, by the rank that they come from and by the rank that they go to.
std::vector<int> numbers(int count, int from, int to) {
  std::vector<int> values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), 1'000'000 * (from * ranks + to));
  return values;
}

void check_collectives(int count) {
  std::vector<int> values = numbers(count, rank, 0);
  MPI_Bcast(values.data(), count, MPI_INT, ranks - 1, MPI_COMM_WORLD);
  report("MPI_Bcast", count, values == numbers(count, ranks - 1, 0));

  std::vector<int> sums(values.size());
  std::vector<int> outgoing;
  std::vector<int> expected;
  for (int other = 0; other < ranks; ++other) {
    std::ranges::transform(sums, numbers(count, other, 0), sums.begin(), std::plus());
    std::ranges::copy(numbers(count, rank, other), std::back_inserter(outgoing));
    std::ranges::copy(numbers(count, other, rank), std::back_inserter(expected));
  }
  values = numbers(count, rank, 0);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  report("MPI_Allreduce", count, values == sums);

  std::vector<int> incoming(outgoing.size());
  MPI_Alltoall(outgoing.data(), count, MPI_INT, incoming.data(), count, MPI_INT, MPI_COMM_WORLD);
  report("MPI_Alltoall", count, incoming == expected);
}

/// Each rank works on the memory of the rank half-way round, which is on the other fabric.
void check_one_sided(int count) {
  const int across = (rank + ranks / 2) % ranks;
  const int writer = (rank + ranks - ranks / 2) % ranks;
  std::vector<int> exposed(static_cast<std::size_t>(count));
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(exposed.data(), static_cast<MPI_Aint>(exposed.size() * sizeof(int)), sizeof(int),
                 MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const std::vector<int> written = numbers(count, rank, across);
  MPI_Win_fence(0, window);
  MPI_Put(written.data(), count, MPI_INT, across, 0, count, MPI_INT, window);
  MPI_Win_fence(0, window);
  report("MPI_Put", count, exposed == numbers(count, writer, rank));

  std::vector<int> fetched(exposed.size());
  MPI_Get(fetched.data(), count, MPI_INT, across, 0, count, MPI_INT, window);
  MPI_Win_fence(0, window);
  report("MPI_Get", count, fetched == written);

  const int before = exposed.front();
  const int share = rank + 1;
  MPI_Win_fence(0, window);
  MPI_Accumulate(&share, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
  MPI_Win_fence(0, window);
  report("MPI_Accumulate", 1,
         exposed.front() - before == (rank == 0 ? ranks * (ranks + 1) / 2 : 0));
  MPI_Win_free(&window);
}

void await_file(const char* path) {
  std::printf("rank %d waits\n", rank);
  std::fflush(stdout);
  while (access(path, F_OK) != 0) usleep(500'000);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc > 1) await_file(argv[1]);
  for (const int count : {16, 65536}) {
    check_collectives(count);
    check_one_sided(count);
  }
  if (rank == 0 && all_right) std::printf("all results are right on %d ranks\n", ranks);
  MPI_Finalize();
  return all_right ? 0 : 1;
}
