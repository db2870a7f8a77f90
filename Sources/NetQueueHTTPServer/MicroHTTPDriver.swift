internal import CMicroHTTPD
import Glibc
import NetQueueCore
import NetQueueSystem

/// Runs one libmicrohttpd daemon from the event loop, and owns its connections. Each ``HTTPServer`` has one.
///
/// `@unchecked Sendable` because it is confined to that loop. The C callbacks carry the driver and each
/// ``ServerConnection`` as unretained pointers, which stay valid because a connection is kept here until libmicrohttpd
/// reports it closed.
final class MicroHTTPDriver: @unchecked Sendable {
    /// The size of a connection's memory pool, which holds the request's head and the response's. It is small because
    /// libmicrohttpd zeroes it for each request.
    ///
    /// A request head that does not fit gets libmicrohttpd's own 414 or 431. `Cookie` is copied, so it counts twice.
    static let poolSize = 64 << 10
    /// How long a shutdown waits for a new connection's first request, since clients do not retry that one.
    private static let firstRequestTimeout = Duration.milliseconds(250)

    let loop: EventLoop
    let limits: ServerLimits
    let handler: HTTPServer.Handler
    let headerReader = HeaderReader()
    var onLastConnectionClosed: (() -> Void)?
    private(set) var isShuttingDown = false

    private var daemon: OpaquePointer?
    private var connections: [Int32: ServerConnection] = [:]
    private var idleTimer: LoopTimer?
    private var isIdleTimerSet = false
    private var isRunScheduled = false

    var connectionCount: Int { connections.count }

    init(on loop: EventLoop, limits: ServerLimits, handler: @escaping HTTPServer.Handler) throws {
        self.loop = loop
        self.limits = limits
        self.handler = handler
        do {
            try startDaemon()
            idleTimer = try LoopTimer(on: loop) {
                self.isIdleTimerSet = false
                self.run()
                if self.isShuttingDown { self.closeIdleConnections(exceptNew: false) }
            }
            try loop.watch(nq_daemon_poller(daemon), for: .readable) { _ in self.run() }
        } catch {
            stop()
            throw error
        }
    }

    /// Takes over a socket that was just accepted.
    func add(_ socket: Int32, acceptedOn address: ListenAddress) {
        loop.preconditionIsCurrent()
        guard connections.count < limits.connections else {
            DirectResponse.send(last: limits.tooManyConnections.response, to: socket)
            return LingeringClose.begin(socket, on: loop)
        }
        let isTCP = if case .loopback = address { true } else { false }
        let connection = ServerConnection(socket: socket, isTCP: isTCP, driver: self)
        connections[socket] = connection
        ConnectionBudget.shared.add(connection)
        // libmicrohttpd uses the peer's address only for per-address limits, which are off, so any address will do.
        let result = address.withSocketAddress { MHD_add_connection(daemon, socket, $0, $1) }
        if result != .YES {
            connections[socket] = nil
            ConnectionBudget.shared.remove(connection)
        }
        runSoon()
    }

    /// Has libmicrohttpd do all the I/O that is ready, and sets the timer for its next timeout. Never call this from
    /// one of its callbacks.
    func run() {
        loop.preconditionIsCurrent()
        guard let daemon else { return }
        MHD_run(daemon)
        var milliseconds: UInt64 = 0
        guard MHD_get_timeout(daemon, &milliseconds) == .YES else { return }
        if milliseconds == 0 {
            runSoon()
        } else if !isIdleTimerSet {
            // All connections have the same timeout, so the first deadline only ever moves later.
            isIdleTimerSet = true
            idleTimer?.set(after: .milliseconds(milliseconds))
        }
    }

    /// Schedules a run behind the loop's queued work. Calls coalesce, so responses that are ready together share it.
    func runSoon() {
        loop.preconditionIsCurrent()
        guard !isRunScheduled else { return }
        isRunScheduled = true
        loop.execute {
            self.isRunScheduled = false
            self.run()
        }
    }

    /// Closes idle connections now, and each other one when its current request ends.
    func beginShutdown() {
        isShuttingDown = true
        run()
        closeIdleConnections(exceptNew: true)
        isIdleTimerSet = true
        idleTimer?.set(after: Self.firstRequestTimeout)
    }

    func stop() {
        loop.preconditionIsCurrent()
        idleTimer = nil
        onLastConnectionClosed = nil
        guard let daemon else { return }
        // libmicrohttpd aborts the process if it is stopped while a connection is suspended.
        for connection in connections.values { connection.abort() }
        MHD_run(daemon)
        loop.unwatch(nq_daemon_poller(daemon))
        self.daemon = nil
        MHD_stop_daemon(daemon)
        for connection in connections.values { ConnectionBudget.shared.remove(connection) }
        connections = [:]
    }

    private func closeIdleConnections(exceptNew: Bool) {
        for connection in connections.values where connection.isIdle && !(exceptNew && connection.isNew) {
            connection.abort()
        }
    }

    private func startDaemon() throws(SystemError) {
        daemon = nq_start_daemon(
            Unmanaged.passUnretained(self).toOpaque(), Self.poolSize, .max, UInt32(limits.idle.milliseconds / 1000),
            { driver, handle, context, event in
                guard let driver, let handle else { return }
                Unmanaged<MicroHTTPDriver>.fromOpaque(driver).takeUnretainedValue().connectionDidChange(
                    event, of: handle, context: context)
            },
            { _, target, handle in
                let context = nq_connection_context(handle)
                if let target { MicroHTTPDriver.connection(context)?.begin(target: target) }
                return context
            },
            { _, _, _, method, version, bytes, count, context in
                guard let connection = MicroHTTPDriver.connection(context?.pointee), let method, let version, let count
                else { return .NO }
                let chunk = UnsafeRawBufferPointer(start: bytes, count: count.pointee)
                count.pointee = 0
                return connection.advance(method: method, version: version, chunk: chunk) ? .YES : .NO
            },
            { _, _, context, outcome in
                MicroHTTPDriver.connection(context?.pointee)?.end(timedOut: outcome == nq_timed_out)
            })
        if daemon == nil { throw SystemError("start libmicrohttpd") }
    }

    private func connectionDidChange(
        _ event: MHD_ConnectionNotificationCode, of handle: OpaquePointer,
        context: UnsafeMutablePointer<UnsafeMutableRawPointer?>?
    ) {
        if event == nq_connection_started {
            guard let connection = connections[nq_connection_socket(handle)] else { return }
            context?.pointee = Unmanaged.passUnretained(connection).toOpaque()
            connection.didOpen(as: handle)
        } else if let connection = Self.connection(context?.pointee) {
            connection.willClose()
            connections[connection.socket] = nil
            if connections.isEmpty { onLastConnectionClosed?() }
        }
    }

    private static func connection(_ context: UnsafeMutableRawPointer?) -> ServerConnection? {
        context.map { Unmanaged<ServerConnection>.fromOpaque($0).takeUnretainedValue() }
    }
}
