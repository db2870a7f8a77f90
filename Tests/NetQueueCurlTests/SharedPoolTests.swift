import NetQueueCore
import NetQueueCurl
import NetQueueSystem
import TestSupport
import Testing

/// These count or change what the whole process shares, so each runs in a process of its own.
@Suite struct SharedPoolTests {
    @Test func thousandTransportsLeaveNothingBehind() async {
        await #expect(processExitsWith: .success) {
            let server = try LoopbackServer { request, connection in
                if request.target == "/" { connection.respond(200) }
            }
            _ = try await send(.get, server.url())
            let descriptors = try Files.names(in: "/proc/self/fd").count
            let threads = try ownThreadCount()
            for round in 1...1000 {
                #expect(try await send(.get, server.url()).status == 200)
                let hanging = Task { try await send(.get, server.url("/hang")) }
                if round % 10 == 0 { try await eventually { server.requests.last?.target == "/hang" } }
                hanging.cancel()
                await #expect(throws: CancellationError.self) { try await hanging.value }
                if round % 50 == 0 { CurlTransport.networkDidChange() }
            }
            try await eventually { try Files.names(in: "/proc/self/fd").count <= descriptors }
            try await eventually { try ownThreadCount() <= threads }
            server.stop()
        }
    }

    @Test func networkChangeDropsIdleConnectionsAndSparesBusyOnes() async {
        await #expect(processExitsWith: .success) {
            let held = Shared<LoopbackConnection?>(nil)
            let server = try LoopbackServer { request, connection in
                if request.target == "/" { connection.respond(200) } else { held.update { $0 = connection } }
            }
            let busy = Task { try await send(.get, server.url("/hold")) }
            try await eventually { held.value != nil }
            _ = try await send(.get, server.url())
            CurlTransport.networkDidChange()
            _ = try await send(.get, server.url())
            #expect(server.requests.map(\.connection) == [1, 2, 3])
            held.value?.respond(201)
            #expect(try await busy.value.status == 201)
            try await eventually { server.openConnectionCount == 1 }
        }
    }
}

/// The threads that netqueue or the test's server started, which leaves out Swift's own pool.
private func ownThreadCount() throws -> Int {
    try Files.names(in: "/proc/self/task").count { thread in
        let name = String(decoding: (try? Files.read("/proc/self/task/\(thread)/comm")) ?? .init(), as: UTF8.self)
        return name.hasPrefix("netqueue-") || name.hasPrefix("test-server")
    }
}
