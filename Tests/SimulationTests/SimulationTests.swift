import FoundationEssentials
import NetQueueSystem
import Testing

/// The real dispatcher, rules and stores under a seeded storm, checked against ``Model``.
///
/// `NETQUEUE_SEEDS` is a count, or a range such as `41-41`. With `SWIFT_DETERMINISTIC_HASHING=1` a seed repeats exactly.
@Suite struct SimulationTests {
    static var seeds: ClosedRange<UInt64> {
        let numbers = (ProcessInfo.processInfo.environment["NETQUEUE_SEEDS"] ?? "60").split(separator: "-").compactMap {
            UInt64($0)
        }
        return numbers.count == 2 ? numbers[0]...numbers[1] : 1...(numbers.first ?? 1)
    }

    private typealias Run = (seen: [String: Int], violations: [String], trace: [String])

    @Test func thePromisesHold() async throws {
        try await check(expecting: Model.expectedEvents) { seed in
            let simulation = try Simulation(seed: seed)
            simulation.run()
            return (simulation.model.seen, simulation.model.violations, simulation.model.trace)
        }
    }

    @Test func thePromisesHoldInBatches() async throws {
        try await check(expecting: BatchModel.expectedEvents) { seed in
            let simulation = try BatchSimulation(seed: seed)
            simulation.run()
            return (simulation.model.seen, simulation.model.violations, simulation.model.trace)
        }
    }

    private func check(expecting events: [String], _ simulate: @escaping @Sendable (UInt64) throws -> Run) async throws
    {
        let thread = try BlockingExecutor(name: "simulation")
        var seen: [String: Int] = [:]
        for seed in Self.seeds {
            let run = try await thread.run { try simulate(seed) }
            seen.merge(run.seen, uniquingKeysWith: +)
            guard let violation = run.violations.first else { continue }
            if Self.seeds.count == 1 { print(run.trace.joined(separator: "\n")) }
            Issue.record("seed \(seed): \(violation). To see it again: make soak SEEDS=\(seed)-\(seed)")
        }
        print(
            "\(Self.seeds.count) seeds: "
                + seen.sorted { $0.key < $1.key }.map { "\($1) \($0)" }.joined(separator: ", "))
        // A storm that no longer reaches one of these would prove nothing about it.
        for event in Self.seeds.count >= 50 ? events : [] {
            #expect(seen[event, default: 0] > 0, "\(event)")
        }
    }
}
