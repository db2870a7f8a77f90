import FoundationEssentials
import NetQueueStorage
import NetQueueSystem
import TestSupport
import Testing

struct BackendTests {
    private let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    private func failure(of work: () async throws -> Any?) async -> StorageError.Kind? {
        await #expect(throws: StorageError.self) { _ = try await work() }?.kind
    }

    @Test func transientStorageDropsOnlyExpendableValuesAndTheColdestFirst() async {
        let storage = TransientStorage(capacity: 10_000)
        await storage.write(Data(count: 1000), for: "credential")
        for index in 0..<50 {
            await storage.write(Data(count: 1000), for: "\(index)", durability: .expendable)
            #expect(await storage.read("0") != nil)
        }
        #expect(await storage.entries(withPrefix: "").reduce(0) { $0 + $1.size } <= 10_000)
        #expect(await storage.read("1") == nil)
        #expect(await storage.read("49") != nil)

        await storage.write(Data(count: 20_000), for: "0", durability: .expendable)
        #expect(await storage.read("0") == nil)
        await storage.write(Data(count: 20_000), for: "large")
        #expect(await storage.entries(withPrefix: "").map(\.key).sorted() == ["credential", "large"])
    }

    @Test(arguments: [0, 5, 30])
    func aTornFileIsReportedListedAndReplaceable(length: Int) async throws {
        let storage = try FileStorage(path: folder.path)
        try await storage.write(Data(count: 100), for: "a")
        try Files.replace(folder["a.item"], with: #require(try Files.read(folder["a.item"])).prefix(length))
        #expect(await failure { try await storage.read("a") } == .damaged)
        #expect(await failure { try await storage.update("a", durability: .durable) { _ in Data() } } == .damaged)
        #expect(try await storage.entries(withPrefix: "").map(\.key) == ["a"])
        try await storage.write(Data([1]), for: "a")
        #expect(try await storage.read("a") == Data([1]))
    }

    @Test func openingAFolderClearsItsOwnDraftsAndNothingElse() async throws {
        for name in [".0123456789abcdef.tmp", ".notes.tmp", "notes.txt"] {
            try Files.replace(folder[name], with: Data())
        }
        #expect(try await FileStorage(path: folder.path).entries(withPrefix: "").isEmpty)
        #expect(try Files.names(in: folder.path).sorted() == [".lock", ".notes.tmp", "notes.txt"])
    }

    @Test(arguments: ["CREATE TABLE sales (id)", "PRAGMA user_version = 99"])
    func anotherDatabaseIsLeftAlone(script: String) async throws {
        try SQLiteConnection(path: folder["other.db"]).execute(script)
        let before = try Files.read(folder["other.db"])
        #expect(await failure { try SQLiteStorage(path: folder["other.db"]) } == .unavailable)
        #expect(try Files.read(folder["other.db"]) == before)
    }

    @Test func aDurableValueDoesNotDependOnTheLog() async throws {
        let storage = try SQLiteStorage(path: folder["live.db"])
        try await storage.write(Data([1]), for: "credential")
        try await storage.write(Data([2]), for: "cached", durability: .expendable)
        try Files.replace(folder["copy.db"], with: #require(try Files.read(folder["live.db"])))
        #expect(try await SQLiteStorage(path: folder["copy.db"]).entries(withPrefix: "").map(\.key) == ["credential"])
        #expect(try await storage.read("cached") == Data([2]))
    }

    @Test func aPathThatCannotBeAStorageIsAnError() async throws {
        try Files.replace(folder["notes"], with: Data(repeating: 65, count: 4096))
        #expect(await failure { try SQLiteStorage(path: folder["notes"]) } == .damaged)
        #expect(await failure { try FileStorage(path: folder["notes"]) } == .unavailable)
        #expect(await failure { try FileStorage(path: "") } == .unavailable)
    }

    @Test func aWrongKeyReadsAndOverwritesNothing() async throws {
        let base = TransientStorage()
        let right = try EncryptedStorage(base, key: EncryptedStorage.makeKey())
        try await right.write(Data("hunter2".utf8), for: "a")
        let sealed = try #require(await base.read("sealed/a"))
        #expect(sealed.firstRange(of: Data("hunter2".utf8)) == nil)

        let wrong = try EncryptedStorage(base, key: EncryptedStorage.makeKey())
        #expect(await failure { try await wrong.read("a") } == .wrongKey)
        #expect(await failure { try await wrong.write(Data(), for: "a") } == .wrongKey)
        #expect(await failure { try await wrong.write(Data(), for: "b") } == .wrongKey)
        #expect(await failure { try await wrong.remove("a") } == .wrongKey)
        #expect(await failure { try EncryptedStorage(base, key: Data("password".utf8)) } == .wrongKey)
        #expect(await base.read("sealed/a") == sealed)
    }

    @Test func aSealedValueThatIsChangedOrMovedIsDamaged() async throws {
        let base = TransientStorage()
        let key = EncryptedStorage.makeKey()
        try await EncryptedStorage(base, key: key).write(Data([1, 2, 3]), for: "a")
        let sealed = try #require(await base.read("sealed/a"))
        await base.write(sealed, for: "sealed/b")
        #expect(await failure { try await EncryptedStorage(base, key: key).read("b") } == .damaged)
        await base.remove("sealed/b")
        for index in sealed.indices {
            var flipped = sealed
            flipped[index] ^= 4
            for damaged in [flipped, sealed.prefix(index)] {
                await base.write(damaged, for: "sealed/a")
                #expect(await failure { try await EncryptedStorage(base, key: key).read("a") } == .damaged)
            }
        }
    }
}
