import FoundationEssentials
import NetQueueCore
import TestSupport
import Testing

@testable import NetQueueCache

@Suite struct JoinedPartsTests {
    /// A cache in front of a server that has one file, and honours ranges.
    private struct FileFixture {
        let cache: CacheFixture
        let file: Data

        init(size: Int, maxSize: Int = 64 << 20) throws {
            cache = try CacheFixture(maxSize: maxSize)
            let pattern = Data((0..<251).map { UInt8($0) })
            file = (0...size / 251).reduce(into: Data()) { file, _ in file.append(pattern) }.prefix(size)
            serve()
        }

        func serve(tag: String = "\"1\"", cutAfter: Int? = nil) {
            cache.server.answer { [file] request in
                var response = RawResponse(status: 200, headers: [.cacheControl: "max-age=60", .eTag: tag])
                var bytes = file
                if let (from, to) = request.headers[.range]?.cut(at: "=")?.after.cut(at: "-"), let first = Int(from) {
                    let last = Int(to) ?? file.count - 1
                    response.status = 206
                    response.headers[.contentRange] = "bytes \(first)-\(last)/\(file.count)"
                    bytes = Data(file[first...last])
                }
                let stream = PiecewiseBody(bytes.prefix(cutAfter ?? .max), isCutShort: cutAfter != nil)
                response.body = RawBody(stream: stream, length: bytes.count)
                return response
            }
        }

        /// Checks the bytes that it gets, and returns the status.
        @discardableResult
        func read(_ range: Range<Int>? = nil) async throws -> Int {
            let headers: Headers = range.map { [.range: "bytes=\($0.lowerBound)-\($0.upperBound - 1)"] } ?? [:]
            let response = try await cache.send(.get, "/a", headers) { $0.cacheRules.keepsInterruptedBodies = true }
            let isRight = try await response.body.collect(upTo: .max) == file[range ?? 0..<file.count]
            #expect(isRight)
            return response.status
        }
    }

    @Test(arguments: [1, 20_000]) func aRangeThatSpansPartsIsServedOffline(unit: Int) async throws {
        let fixture = try FileFixture(size: 100 * unit)
        for part in [40..<60, 10..<20, 20..<45, 80..<90] {
            try await fixture.read(part.lowerBound * unit..<part.upperBound * unit)
        }
        fixture.cache.server.goOffline()
        fixture.cache.restart()
        fixture.cache.clock.advance(by: .seconds(3600))
        #expect(try await fixture.read(15 * unit..<59 * unit) == 206)
        #expect(try await fixture.read(10 * unit..<60 * unit) == 206)
        await #expect(throws: RequestError.self) { try await fixture.read(50 * unit..<85 * unit) }
        await #expect(throws: RequestError.self) { try await fixture.read() }
    }

    @Test func manyPartsBecomeTheWholeAndLeaveNothingBehind() async throws {
        let fixture = try FileFixture(size: 400_000)
        for start in stride(from: 0, to: 400_000, by: 10_000) { try await fixture.read(start..<start + 10_000) }
        fixture.cache.server.goOffline()
        #expect(try await fixture.read() == 200)
        #expect(await fixture.cache.cache.removeAll() == 1)
        try await eventually("the chunks going") { try await fixture.cache.items().isEmpty }
    }

    @Test(arguments: [("\"1\"", "\"2\""), ("W/\"1\"", "W/\"1\"")])
    func partsThatMayDifferInVersionStayApart(first: String, second: String) async throws {
        let fixture = try FileFixture(size: 100)
        fixture.serve(tag: first)
        try await fixture.read(0..<50)
        fixture.serve(tag: second)
        try await fixture.read(50..<100)
        fixture.cache.server.goOffline()
        await #expect(throws: RequestError.self) { try await fixture.read(40..<60) }
    }

    @Test func aBodyThatBrokeOffIsContinuedAndNeverServedAsTheWhole() async throws {
        let fixture = try FileFixture(size: 500_000)
        fixture.serve(cutAfter: 200_000)
        await #expect(throws: RequestError.self) { try await fixture.read() }
        await #expect(throws: RequestError.self) { try await fixture.read(200_000..<500_000) }
        fixture.cache.server.goOffline()
        await #expect(throws: RequestError.self) { try await fixture.read() }
        await #expect(throws: RequestError.self) { try await fixture.read(200_000..<500_000) }
        fixture.serve()
        #expect(try await fixture.read() == 200)
        #expect(fixture.cache.server.requests.last?.headers[.range] == "bytes=400000-")
    }

    @Test func theStartOfABodyThatCouldNeverFitIsNotKept() async throws {
        let fixture = try FileFixture(size: 500_000, maxSize: 600_000)
        fixture.serve(cutAfter: 100_000)
        await #expect(throws: RequestError.self) { try await fixture.read(0..<200_000) }
        #expect(try await fixture.cache.items().isEmpty)
    }
}
