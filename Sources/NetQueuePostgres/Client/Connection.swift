internal import CPostgres
import Glibc

/// One session with the server. It blocks, but never for ever, and is not thread-safe.
///
/// It is always in libpq's pipeline mode, so any number of statements cost one round trip. Each is prepared once.
final class Connection {
    /// How long the server may be silent. It is longer than any timeout that the server applies itself.
    private static let patience: Int32 = 15_000

    private let handle: OpaquePointer
    /// The names of the prepared statements, by their SQL.
    private var prepared: [[String]: String] = [:]
    private var lastName = 0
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

    /// Whether the server has not hung up, as far as is known without asking it.
    var isAlive: Bool {
        var watched = pollfd(fd: socket, events: Int16(POLLIN), revents: 0)
        while poll(&watched, 1, 0) > 0, PQconsumeInput(handle) == 1 {}
        return PQstatus(handle) == CONNECTION_OK
    }

    /// Runs statements in order. Outside a transaction they form one. The first that fails skips the rest.
    func run(_ statements: [Statement]) throws(PostgresError) -> [Rows] {
        // For each result to come, the SQL that it prepares, or nil if it has a statement's rows.
        var steps: [[String]?] = []
        for statement in statements {
            let known = prepared[statement.pieces]
            let name = known ?? "s\(lastName + 1)"
            if known == nil {
                (prepared[statement.pieces], lastName) = (name, lastName + 1)
                let count = Int32(statement.types.count)
                try require(PQsendPrepare(handle, name, statement.sql, count, statement.types) == 1)
                steps.append(statement.pieces)
            }
            try require(send(statement, as: name))
            steps.append(nil)
        }
        try require(PQpipelineSync(handle) == 1)

        var (results, remaining) = ([Rows](), steps[...])
        var failure: PostgresError?
        while case let result = try nextResult(), result.status != PGRES_PIPELINE_SYNC {
            let succeeded = result.status == PGRES_COMMAND_OK || result.status == PGRES_TUPLES_OK
            if !succeeded, failure == nil { failure = result.error }
            if let failure, failure.isOutage { throw failure }
            if let sql = remaining.popFirst() ?? nil {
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
                // The connection is alive, since only its own calls into libpq deliver notices.
                Unmanaged<Connection>.fromOpaque(context).takeUnretainedValue().hasUnconfirmedCommit = true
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
            while PQisBusy(handle) == 1 { try exchange() }
            if let result = PQgetResult(handle) { return Rows(owning: result) }
        }
        throw PostgresError(message: "the server closed the connection")
    }

    /// Sends what is buffered, and waits for the socket.
    private func exchange() throws(PostgresError) {
        let unsent = PQflush(handle)
        try require(unsent >= 0)
        // Sending may have read the whole answer.
        guard PQisBusy(handle) == 1 else { return }
        var watched = pollfd(fd: socket, events: Int16(unsent > 0 ? POLLIN | POLLOUT : POLLIN), revents: 0)
        guard poll(&watched, 1, Self.patience) != 0 else {
            throw PostgresError(message: "the server did not answer within \(Self.patience / 1000) s")
        }
        try require(PQconsumeInput(handle) == 1)
    }

    private func require(_ succeeded: Bool) throws(PostgresError) {
        if !succeeded { throw PostgresError(message: String(cString: PQerrorMessage(handle))) }
    }
}
