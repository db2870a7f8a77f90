import NetQueueSystem
import Synchronization

/// Keeps a response that was asked for before a write from being stored after it.
final class FetchTickets: Sendable {
    /// Held for as long as the response to one request may still be stored.
    final class Ticket: Sendable {
        private let tickets: FetchTickets
        private let resource: Digest
        private let generation: Int

        fileprivate init(tickets: FetchTickets, resource: Digest, generation: Int) {
            self.tickets = tickets
            self.resource = resource
            self.generation = generation
        }

        deinit {
            tickets.open.withLock { open in
                open[resource]?.holders -= 1
                if open[resource]?.holders == 0 { open[resource] = nil }
            }
        }

        var isValid: Bool { tickets.open.withLock { $0[resource]?.generation == generation } }
    }

    private let open = Mutex<[Digest: (holders: Int, generation: Int)]>([:])

    var isEmpty: Bool { open.withLock { $0.isEmpty } }

    func issue(for resource: Digest) -> Ticket {
        let generation = open.withLock { open in
            open[resource, default: (0, 0)].holders += 1
            return open[resource]?.generation ?? 0
        }
        return Ticket(tickets: self, resource: resource, generation: generation)
    }

    func void(_ resource: Digest) { open.withLock { $0[resource]?.generation += 1 } }

    func voidAll() { open.withLock { $0 = $0.mapValues { ($0.holders, $0.generation + 1) } } }
}
