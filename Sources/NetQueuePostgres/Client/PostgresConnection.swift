internal import CPostgres
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// One libpq connection, used through ``PostgresClient``. It blocks, with a timeout, and is not thread-safe.
///
/// It is always in libpq's pipeline mode, so any number of statements cost one round trip. Each is prepared once.
final class PostgresConnection {
    /// How long to wait for a silent server. It is longer than any of the timeouts that the server applies itself.
    private static let timeoutMilliseconds: Int32 = 15_000

    private let handle: OpaquePointer
    /// The names of the prepared statements, by their SQL.
    private var prepared: [[String]: String] = [:]
    private var preparedCount = 0
    /// Set while a migration runs, which takes as long as its tables are large. TCP's keepalive still ends the wait.
    var isMigrating = false
    /// Set once a commit has stopped waiting for the synchronous standby.
    private var hasUnconfirmedCommit = false

    init(to database: PostgresDatabase) throws(PostgresError) {
        let keywords = database.parameters.map { strdup($0.keyword) } + [nil]
        let values = database.parameters.map { strdup($0.value) } + [nil]
        defer { for text in keywords + values { free(text) } }
        guard let opened = PQconnectdbParams(keywords.map { UnsafePointer($0) }, values.map { UnsafePointer($0) }, 1)
        else { throw PostgresError(message: "there is no memory for a connection") }
        handle = opened
        watchForUnconfirmedCommits()
        try require(PQstatus(handle) == CONNECTION_OK && PQsetnonblocking(handle, 1) == 0)
        try require(PQenterPipelineMode(handle) == 1)
    }

    deinit { PQfinish(handle) }

    var socket: Int32 { PQsocket(handle) }
    var isInTransaction: Bool { PQtransactionStatus(handle) != PQTRANS_IDLE }

    /// Whether the connection is still open. It reads pending input, and makes no round trip.
    var isAlive: Bool {
        var watched = pollfd(fd: socket, events: Int16(POLLIN), revents: 0)
        while poll(&watched, 1, 0) > 0, PQconsumeInput(handle) == 1 {}
        return PQstatus(handle) == CONNECTION_OK
    }

    /// Runs statements in one round trip. Outside a transaction they form one. A failure skips those after it.
    func run(_ statements: [Statement]) throws(PostgresError) -> [Rows] {
        // One element for each expected result: the SQL if it answers a prepare, or nil if it has a statement's rows.
        var steps: ArraySlice<[String]?> = []
        for statement in statements {
            let known = prepared[statement.pieces]
            let name = known ?? "s\(preparedCount + 1)"
            if known == nil {
                prepared[statement.pieces] = name
                preparedCount += 1
                let count = Int32(statement.types.count)
                try require(PQsendPrepare(handle, name, statement.sql, count, statement.types) == 1)
                steps.append(statement.pieces)
            }
            try require(send(statement, as: name))
            steps.append(nil)
        }
        try require(PQpipelineSync(handle) == 1)

        var results: [Rows] = []
        var failure: PostgresError?
        while case let result = try nextResult(), result.status != PGRES_PIPELINE_SYNC {
            let succeeded = result.status == PGRES_COMMAND_OK || result.status == PGRES_TUPLES_OK
            if !succeeded, failure == nil { failure = result.error }
            if let failure, failure.isOutage { throw failure }
            if let sql = steps.popFirst() ?? nil {
                if !succeeded { prepared[sql] = nil }
            } else {
                results.append(result)
            }
        }
        if hasUnconfirmedCommit { throw PostgresError.unconfirmedCommit }
        if let failure { throw failure }
        return results
    }

    /// The payloads of the notifications that have arrived.
    func notifications() -> [String] {
        var payloads: [String] = []
        while let notification = PQnotifies(handle) {
            payloads.append(String(cString: notification.pointee.extra))
            PQfreemem(notification)
        }
        return payloads
    }

    /// When a commit's wait for the standby is cancelled, the server reports success, with a warning. The warning has
    /// no code of its own and its text is translated, so it is known by the function that raised it.
    private func watchForUnconfirmedCommits() {
        PQsetNoticeReceiver(
            handle,
            { context, notice in
                let sourceFunction = PQresultErrorField(notice, Int32(UInt8(ascii: "R")))
                let severity = PQresultErrorField(notice, Int32(UInt8(ascii: "V")))
                guard let context, let sourceFunction, let severity else { return }
                guard strcmp(sourceFunction, "SyncRepWaitForLSN") == 0, strcmp(severity, "WARNING") == 0 else { return }
                // The unretained pointer is valid, because notices arrive only during this object's calls into libpq.
                Unmanaged<PostgresConnection>.fromOpaque(context).takeUnretainedValue().hasUnconfirmedCommit = true
            }, Unmanaged.passUnretained(self).toOpaque())
    }

    private func send(_ statement: Statement, as name: String) -> Bool {
        // A null pointer means NULL, so even an empty value needs a byte to point at.
        (statement.bytes.isEmpty ? [0] : statement.bytes).withUnsafeBytes { buffer in
            let start = buffer.baseAddress?.assumingMemoryBound(to: CChar.self)
            let values = statement.ranges.map { range in range.flatMap { start?.advanced(by: $0.lowerBound) } }
            let lengths = statement.ranges.map { Int32(clamping: $0?.count ?? 0) }
            let binary = lengths.map { _ in Int32(1) }
            return PQsendQueryPrepared(handle, name, Int32(values.count), values, lengths, binary, 1) == 1
        }
    }

    private func nextResult() throws(PostgresError) -> Rows {
        // libpq ends each statement's results with a null, so two in a row mean that nothing more will come.
        for _ in 0..<2 {
            while PQisBusy(handle) == 1 { try flushAndPoll() }
            if let result = PQgetResult(handle) { return Rows(owning: result) }
        }
        throw PostgresError(message: "the server closed the connection")
    }

    /// Sends what is buffered, and waits for the socket.
    private func flushAndPoll() throws(PostgresError) {
        let unsent = PQflush(handle)
        try require(unsent >= 0)
        // Sending may have read the whole answer.
        guard PQisBusy(handle) == 1 else { return }
        var watched = pollfd(fd: socket, events: Int16(unsent > 0 ? POLLIN | POLLOUT : POLLIN), revents: 0)
        while isMigrating, poll(&watched, 1, 100) == 0 { WatchdogProgress.advance() }
        guard poll(&watched, 1, Self.timeoutMilliseconds) != 0 else {
            throw PostgresError(message: "the server did not answer within \(Self.timeoutMilliseconds / 1000) s")
        }
        try require(PQconsumeInput(handle) == 1)
    }

    private func require(_ succeeded: Bool) throws(PostgresError) {
        if !succeeded { throw PostgresError(message: String(cString: PQerrorMessage(handle))) }
    }
}

/// The result of one statement, in binary format.
final class Rows: RandomAccessCollection {
    /// Columns count from 0.
    struct Row {
        fileprivate let rows: Rows
        fileprivate let index: Int32

        func isNull(_ column: Int32) -> Bool { PQgetisnull(rows.handle, index, column) != 0 }
        func bool(_ column: Int32) -> Bool { int(column) != 0 }
        /// Reads a `bigint`, or a narrower integer that is not negative.
        func int(_ column: Int32) -> Int { bytes(column).reduce(0) { $0 << 8 | Int($1) } }
        func optionalInt(_ column: Int32) -> Int? { isNull(column) ? nil : int(column) }
        func string(_ column: Int32) -> String { String(decoding: bytes(column), as: UTF8.self) }
        func data(_ column: Int32) -> Data { Data(bytes(column)) }

        private func bytes(_ column: Int32) -> UnsafeRawBufferPointer {
            UnsafeRawBufferPointer(
                start: PQgetvalue(rows.handle, index, column), count: Int(PQgetlength(rows.handle, index, column)))
        }
    }

    private let handle: OpaquePointer

    init(owning handle: OpaquePointer) { self.handle = handle }

    deinit { PQclear(handle) }

    var startIndex: Int { 0 }
    var endIndex: Int { Int(PQntuples(handle)) }
    subscript(index: Int) -> Row { Row(rows: self, index: Int32(index)) }

    var status: ExecStatusType { PQresultStatus(handle) }

    /// The error, without the server's DETAIL field, which can quote stored values.
    var error: PostgresError {
        func field(_ code: Unicode.Scalar) -> String? {
            PQresultErrorField(handle, Int32(code.value)).map { String(cString: $0) }
        }
        return PostgresError(code: field("C"), message: field("M") ?? String(cString: PQresultErrorMessage(handle)))
    }
}

/// A failure that PostgreSQL or libpq reported. It never holds the password or a bound value.
struct PostgresError: Error, CustomStringConvertible {
    /// The SQLSTATE, or nil if the connection failed.
    let code: String?
    let message: String

    init(code: String? = nil, message: String) {
        self.code = code
        // Keep only the first line; libpq adds lines of advice after it.
        self.message = (message.cut(at: "\n")?.before ?? message).printable
    }

    /// A serialisation failure: the transaction conflicted with another, and can be retried.
    static let conflict = PostgresError(code: "40001", message: "other daemons keep changing the same jobs")

    /// The primary has the commit, but a failover could lose it. It counts as an outage, as a lost answer does.
    static let unconfirmedCommit = PostgresError(message: "its synchronous standby has not confirmed a commit")

    /// A serialisation failure, a deadlock or a full lock table. The last counts because a retry takes only one lock.
    var isConflict: Bool { code == "40001" || code == "40P01" || code == "53200" }
    var isDiskFull: Bool { code == "53100" }

    /// Whether the server is gone, stopping, stuck, or no longer the primary. The codes are from appendix A of
    /// PostgreSQL's manual.
    var isOutage: Bool {
        guard let code else { return true }
        return code.hasPrefix("08") || code.hasPrefix("57") || ["25006", "25P03", "53300", "55P03"].contains(code)
    }

    var description: String { "PostgreSQL failed: \(message)" }
}
