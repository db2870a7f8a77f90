import Glibc
import NetQueueSystem
import Synchronization
import TestSupport
import Testing

@Suite struct ThreadTests {
    private final class Log: Sendable {
        private let storage = Mutex<[Int]>([])

        var entries: [Int] { storage.withLock { $0 } }
        func add(_ entry: Int) { storage.withLock { $0.append(entry) } }
    }

    private let log = Log()

    @Test func executorKeepsOrderAndPassesErrorsOn() async throws {
        let executor = try BlockingExecutor(name: "test")
        for number in 0..<1000 { executor.execute { log.add(number) } }
        #expect(try await executor.run { log.entries } == Array(0..<1000))
        await #expect(throws: CancellationError.self) { try await executor.run { throw CancellationError() } }
    }

    @Test func droppedExecutorFinishesItsWork() async throws {
        try BlockingExecutor(name: "test").execute { log.add(1) }
        try await eventually { log.entries == [1] }
    }

    @Test func loopNeverRunsWorkFromWithinTheCall() async throws {
        let loop = try EventLoop.shared()
        #expect(!loop.isCurrent)
        loop.execute {
            loop.execute { log.add(2) }
            log.add(1)
        }
        try await eventually { log.entries == [1, 2] }
    }

    @Test func loopOnlyCallTrapsOnAnotherThread() async {
        await #expect(processExitsWith: .failure) { try? EventLoop.shared().preconditionIsCurrent() }
    }

    @Test func busyTaskDoesNotStarveTimers() async throws {
        let loop = try EventLoop.shared()
        try await Task(executorPreference: loop) {
            let replaced = try LoopTimer(on: loop) { log.add(1) }
            let off = try LoopTimer(on: loop) { log.add(2) }
            off.set(after: .zero)
            off.set(after: nil)
            replaced.set(after: .seconds(3600))
            replaced.set(after: .milliseconds(2))
            while log.entries.isEmpty { await Task.yield() }
            withExtendedLifetime((replaced, off)) {}
        }.value
        #expect(log.entries == [1])
    }

    @Test func interruptedCallIsMadeAgain() throws {
        var results = [-1, -1, 5]
        let result = try systemCall("count") {
            errno = EINTR
            return results.removeFirst()
        }
        #expect(result == 5)
    }
}
