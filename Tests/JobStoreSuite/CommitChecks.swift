// These checks of group commit reach inside the module, which only a debug build allows.
#if DEBUG
    import FoundationEssentials
    import NetQueueCore
    import NetQueueSystem
    import Synchronization

    @testable import NetQueueJobs

    extension JobStoreCheck {
        /// Scenario R4.
        static let committing: [JobStoreCheck] = [
            failingAlone("a refusal", with: QueueError.conflict("no")),
            failingAlone("an error", with: CancellationError()),
        ]

        /// Runs work at once, except during `holding`, so that the changes that are made there form one group.
        private final class HeldQueue: WorkQueue {
            private let held = Mutex<[@Sendable () -> Void]?>(nil)

            func execute(_ work: @escaping @Sendable () -> Void) {
                if held.withLock({ $0?.append(work) }) == nil { work() }
            }

            func holding(_ body: () -> Void) {
                held.withLock { $0 = [] }
                body()
                for work in held.withLock({ exchange(&$0, with: nil) }) ?? [] { work() }
            }
        }

        private final class Recorder<Value: Sendable>: Sendable {
            private let recorded = Mutex<[Value]>([])

            var values: [Value] { recorded.withLock { $0 } }
            func add(_ value: Value) { recorded.withLock { $0.append(value) } }
        }

        private static func failingAlone(_ name: String, with error: any Error) -> JobStoreCheck {
            JobStoreCheck("a member of a commit that changes things and then throws \(name) leaves nothing") { open in
                let thread = HeldQueue()
                let published = Recorder<String>()
                let committer = GroupCommitter(try open(), on: thread, callerExecutor: nil) { effects in
                    for change in effects.changes { published.add(change.job.path) }
                }
                let claimed = try await committer.write { try $0.store.insert { $0.path = "/claimed" }.id }
                try expect(await committer.read { try $0.store.claimIDs(1) }, [claimed])

                let runs = Recorder<Int>()
                let succeeded = Recorder<Bool>()
                thread.holding {
                    for number in 0..<12 {
                        committer.write(.immediately) { machine in
                            runs.add(number)
                            let isBad = number % 3 == 1
                            let job = try machine.store.insert(in: isBad ? .bank : .shop) { $0.path = "/\(number)" }
                            try machine.effects.record(nil, becoming: job, in: machine.store)
                            guard isBad else { return }
                            _ = try machine.store.release(claimed)
                            try machine.store.setMetadata(Data([1]), for: "note")
                            throw error
                        } then: {
                            succeeded.add((try? $0.get()) != nil)
                        }
                    }
                }

                let good = (0..<12).filter { $0 % 3 != 1 }.map { "/\($0)" }
                try expect(succeeded.values, (0..<12).map { $0 % 3 != 1 })
                try expect(published.values, good)
                try expect(runs.values.count <= 2 * 12, true)
                try await committer.read { machine in
                    let store = machine.store
                    try expect(store.page(after: 0, states: [], limit: 99).jobs.map(\.path), ["/claimed"] + good)
                    try expect(store.jobCounts().backlogs.mapValues(\.unfinished.count), [Partition.shop.id: 9])
                    try expect(store.running(), [Partition.shop.id: 1])
                    try expect(store.metadata("note"), nil)
                    try store.close()
                }
            }
        }
    }
#else
    extension JobStoreCheck {
        static let committing: [JobStoreCheck] = []
    }
#endif
