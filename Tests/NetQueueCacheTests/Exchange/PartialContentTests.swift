import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueTesting
import Testing

/// Answers that say something about a stored response without holding all of it: 206, and 200 to a HEAD.
struct PartialContentTests {
    private func part(_ text: String, _ range: String, tag: String = "\"1\"") -> RawResponse {
        RawResponse(
            status: 206, headers: [.cacheControl: "max-age=60", .eTag: tag, "Content-Range": "bytes " + range],
            text: text)
    }

    @Test(arguments: [4, 300_000])
    func aStoredPrefixIsCompleted(size: Int) async throws {
        let fixture = try CacheFixture()
        let start = String(repeating: "a", count: size)
        fixture.server.answer { _ in part(start, "0-\(size - 1)/\(size + 2)") }
        try await fixture.get("/a", ["Range": "bytes=0-\(size - 1)"])
        fixture.server.answer { _ in part("bc", "\(size)-\(size + 1)/\(size + 2)") }
        let response = try await fixture.send()
        #expect(response.status == 200 && !response.headers.contains("Content-Range"))
        #expect(try await response.text == start + "bc")
        #expect(fixture.server.requests.last?.headers["Range"] == "bytes=\(size)-")
        #expect(fixture.server.requests.last?.headers["If-Range"] == "\"1\"")
        #expect(try await fixture.get() == start + "bc" && fixture.fetches == 2)
    }

    @Test(arguments: [("\"1\"", "\"2\"", "2-3/4"), ("\"1\"", "\"1\"", "1-2/4"), ("W/\"1\"", "W/\"1\"", "2-3/4")])
    func partsThatMayNotBelongTogetherAreNotJoined(first: String, second: String, range: String) async throws {
        let fixture = try CacheFixture()
        fixture.server.answer { _ in part("ab", "0-1/4", tag: first) }
        try await fixture.get("/a", ["Range": "bytes=0-1"])
        fixture.server.answer {
            $0.headers.contains("Range") ? part("cd", range, tag: second) : RawResponse(status: 200, text: "wxyz")
        }
        #expect(try await fixture.get() == "wxyz")
    }

    @Test func aPartThatHoldsEveryByteIsTheWhole() async throws {
        let fixture = try CacheFixture()
        fixture.server.answer { _ in part("abcd", "0-3/4") }
        #expect(try await fixture.send(.get, "/a", ["Range": "bytes=0-"]).status == 206)
        let whole = try await fixture.send()
        #expect(whole.status == 200 && !whole.headers.contains("Content-Range"))
        #expect(try await whole.text == "abcd" && fixture.fetches == 1)
    }

    @Test func aHeadThatDisagreesLeavesTheCopyForOfflineUseOnly() async throws {
        let fixture = try CacheFixture()
        fixture.serve("old", [.cacheControl: "max-age=60"])
        try await fixture.get()
        fixture.serve("", [.contentLength: "0"])
        _ = try await fixture.send(.head, "/a", [.cacheControl: "no-cache"])
        fixture.server.goOffline()
        let response = try await fixture.send()
        #expect(try await response.text == "old" && response.source == .stale)
    }

    @Test func aHeadWithoutAValidatorDoesNotUndoAWrite() async throws {
        let fixture = try CacheFixture()
        let kept: (inout RawRequest) -> Void = { $0.cacheRules.keepsForOffline = true }
        fixture.serve("old", [.cacheControl: "max-age=60"])
        try await fixture.get(change: kept)
        fixture.serve("new", [.cacheControl: "max-age=60", .contentLength: "3"])
        _ = try await fixture.send(.put, change: kept)
        _ = try await fixture.send(.head, change: kept)
        #expect(try await fixture.get(change: kept) == "new")
    }
}
