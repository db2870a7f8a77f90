import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueJobs
import Synchronization
import Testing

@testable import NetQueueWire

/// A daemon that fails in these ways, one for each request, and then accepts. Time passes only by sleeping.
private final class FlakyDaemon: Transport, TimeSource {
    let keys = Mutex<[String?]>([])
    private let failures: [DaemonUnreachable.Cause]
    private let clock = Mutex(Duration.zero)

    init(_ failures: [DaemonUnreachable.Cause]) { self.failures = failures }

    var now: Date { Date() }
    var bootID: String { "" }
    var uptime: Duration { clock.withLock { $0 } }
    func sleep(until deadline: Duration) { clock.withLock { $0 = deadline } }

    func send(_ request: RawRequest) throws -> RawResponse {
        let earlier = keys.withLock { keys in
            defer { keys.append(request.headers[.idempotencyKey]) }
            return keys.count
        }
        if earlier < failures.count { throw DaemonUnreachable(socket: "s", cause: failures[earlier]) }
        return RawResponse(status: 202, body: RawBody(Data(#"{"id":"k3f9x2m7qa1d5","state":"waiting"}"#.utf8)))
    }

    func submit() async throws -> Receipt {
        let job = NewJob(.post, try JobTarget(parsing: "shop:/sales"))
        return try await DaemonClient(socket: "s", transport: self, time: self).submit(job).value
    }
}

@Suite struct SubmissionTests {
    @Test func aLostReplyIsAskedForAgainWithTheSameKey() async throws {
        let daemon = FlakyDaemon([.connectionLost, .cannotConnect(ENOENT), .cannotConnect(ECONNREFUSED)])
        #expect(try await daemon.submit().state == .waiting)
        let keys = daemon.keys.withLock { $0 }
        #expect(keys.count == 4 && Set(keys).count == 1 && keys[0] != nil)
    }

    @Test func noDaemonIsReportedAtOnce() async {
        await #expect(throws: DaemonUnreachable.self) { try await FlakyDaemon([.cannotConnect(ENOENT)]).submit() }
    }

    @Test func aDaemonThatStaysAwayLeavesTheKeyToTryAgainWith() async {
        let daemon = FlakyDaemon([.connectionLost] + Array(repeating: .cannotConnect(ENOENT), count: 1000))
        let error = await #expect(throws: SubmissionUnconfirmed.self) { try await daemon.submit() }
        #expect(error?.key == daemon.keys.withLock { $0[0] })
    }
}
