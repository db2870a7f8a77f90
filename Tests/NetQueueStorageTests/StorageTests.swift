import FoundationEssentials
import NetQueueStorage
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

enum Backend: String, CaseIterable {
    case transient, file, sqlite, encrypted

    static let onDisk: [Backend] = [.file, .sqlite, .encrypted]

    func open(in folder: String) throws -> any Storage {
        switch self {
        case .transient: TransientStorage()
        case .file: try FileStorage(path: folder)
        case .sqlite: try SQLiteStorage(path: folder + "/items.db")
        case .encrypted: try EncryptedStorage(Backend.sqlite.open(in: folder), key: Data(0..<32))
        }
    }
}

struct StorageTests {
    private let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    @Test(arguments: Backend.allCases, StorageConformance.checks)
    func conforms(backend: Backend, check: StorageConformance.Check) async throws {
        let first = try backend.open(in: folder.path)
        try await check.run { backend == .transient ? first : try backend.open(in: folder.path) }
    }

    @Test func theChecksCatchAnUpdateThatIsNotAtomic() async throws {
        let storage = CarelessStorage()
        let check = try #require(StorageConformance.checks.last)
        await #expect(throws: StorageConformance.Failure.self) { try await check.run { storage } }
    }

    @Test(arguments: Backend.onDisk)
    func processesLoseNoUpdate(backend: Backend) async throws {
        let environment = ["NETQUEUE_TEST_BACKEND": backend.rawValue, "NETQUEUE_TEST_FOLDER": folder.path]
        try await withThrowingTaskGroup { group in
            for _ in 0..<3 { group.addTask { try await ChildTest.run("appendsInAChild", environment: environment) } }
            try await group.waitForAll()
        }
        #expect(try await backend.open(in: folder.path).read("tally")?.count == 300)
    }

    @Test(.enabled(if: ChildTest.variable("NETQUEUE_TEST_BACKEND") != nil, "run by processesLoseNoUpdate"))
    func appendsInAChild() async throws {
        let backend = try #require(ChildTest.variable("NETQUEUE_TEST_BACKEND").flatMap(Backend.init))
        for _ in 0..<10 {
            let storage = try backend.open(in: #require(ChildTest.variable("NETQUEUE_TEST_FOLDER")))
            for _ in 0..<10 { try await storage.update("tally", durability: .expendable) { ($0 ?? Data()) + [1] } }
        }
    }

    @Test(arguments: Backend.onDisk)
    func removalGivesSpaceBack(backend: Backend) async throws {
        let storage = try backend.open(in: folder.path)
        let used = { try Files.names(in: folder.path).reduce(0) { try $0 + File(folder[$1]).size() } }
        for index in 0..<24 { try await storage.write(Data(count: 1 << 20), for: "\(index)", durability: .expendable) }
        #expect(try used() > 24 << 20)
        for index in 0..<24 { try await storage.write(nil, for: "\(index)", durability: .expendable) }
        #expect(try used() < 4 << 20)
    }

    @Test func anEditThatThrowsChangesNothing() async throws {
        let storage = TransientStorage()
        await storage.write(Data([1]), for: "a")
        await #expect(throws: CancellationError.self) {
            try await storage.modify("a") { value in
                value = nil
                throw CancellationError()
            }
        }
        #expect(await storage.read("a") == Data([1]))
    }

    @Test func storableItemsAreKeptByTypeAndLabel() async throws {
        struct Account: Storable, Equatable { let label: String }
        struct AccountNote: Storable, Equatable { let label: String }
        let storage = TransientStorage()
        for label in ["b", "a"] { try await storage.store(Account(label: label)) }
        try await storage.store(AccountNote(label: "a"))
        #expect(try await storage.items(Account.self) == [Account(label: "a"), Account(label: "b")])
        try await storage.remove(Account.self, labelled: "a")
        #expect(try await storage.item(Account.self, labelled: "a") == nil)
        #expect(try await storage.item(AccountNote.self, labelled: "a") == AccountNote(label: "a"))
    }
}

private struct CarelessStorage: Storage {
    let base = TransientStorage()

    func read(_ key: String) async -> Data? { await base.read(key) }
    func entries(withPrefix prefix: String) async -> [StorageEntry] { await base.entries(withPrefix: prefix) }

    func write(_ value: Data?, for key: String, durability: Durability) async {
        await base.write(value, for: key, durability: durability)
    }

    /// Writes as if it had read before anyone else wrote.
    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async {
        await write(change(nil), for: key, durability: durability)
    }
}
