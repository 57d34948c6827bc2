#include "tests/comm/mpiexec.h"

#include <cstdlib>
#include <initializer_list>

namespace braid::test {
namespace {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool UsesOpenMpi() { return Setting("TEST_MPI") == "openmpi"; }

bool UsesHosts() { return !Setting("TEST_HOSTS").empty(); }

std::vector<std::string> Mpiexec(int ranks, bool survives) {
  std::vector<std::string> words;
  const auto add = [&](std::initializer_list<std::string> more) {
    words.insert(words.end(), more);
  };
  const std::string hosts = Setting("TEST_HOSTS");
  const std::string shell = Setting("TEST_HOSTS_SHELL");
  if (UsesOpenMpi()) {
    add({BRAID_OPENMPI_MPIEXEC, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"});
    add({"--mca", "pml", "ob1", "--mca", "btl", UsesHosts() ? "self,tcp" : "self,sm"});
    // Without it, Open MPI also ends a rank whose peer has closed a socket.
    if (survives) add({"--with-ft", "ulfm"});
    if (UsesHosts()) {
      add({"--prtemca", "plm_ssh_agent", shell, "--prtemca", "plm_ssh_no_tree_spawn", "1"});
      add({"--host", hosts, "--map-by", "node"});
    }
  } else {
    add({BRAID_MPICH_MPIEXEC});
    if (survives) add({"-disable-auto-cleanup"});
    if (UsesHosts())
      add({"-launcher", "rsh", "-launcher-exec", shell, "-iface", "switch", "-hosts", hosts});
  }
  add({"-n", std::to_string(ranks)});
  return words;
}

int RankInJob() {
  const std::string rank = Setting(UsesOpenMpi() ? "OMPI_COMM_WORLD_RANK" : "PMI_RANK");
  return rank.empty() ? -1 : std::stoi(rank);
}

std::vector<char*> ArgumentsOf(std::vector<std::string>& words) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  return arguments;
}

}  // namespace braid::test
