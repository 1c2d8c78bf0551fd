// Boost.MPI: serialised messages, a reduction by a function object, and errors as exceptions.
#include <boost/mpi.hpp>
#include <boost/serialization/string.hpp>
#include <iostream>

struct Product {
    int operator()(int a, int b) const { return a * b; }
};

int main(int argc, char **argv) {
    boost::mpi::environment environment(argc, argv);
    boost::mpi::communicator world;
    int rank = world.rank(), size = world.size();
    std::string own(1, 'a' + rank), before;
    auto sent = world.isend((rank + 1) % size, 0, own);
    world.recv(boost::mpi::any_source, 0, before);
    sent.wait();
    auto all = boost::mpi::all_reduce(world, before, std::plus<std::string>());
    int product = boost::mpi::all_reduce(world.split(0), rank + 2, Product());
    int error = 0;
    try {
        world.send(size, 0, rank);
    } catch (const boost::mpi::exception &exception) {
        error = exception.error_class();
    }
    if (all == "cab" && product == 24 && error == MPI_ERR_RANK) std::cout << "RIGHT\n";
}
