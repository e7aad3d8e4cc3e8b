from eyrie_trio.git.layout import checkout_of, project_folders, top_above


def make_repository(top):
    (top / ".git").mkdir(parents=True)
    (top / ".git/HEAD").write_text("ref: refs/heads/main\n")


def test_the_nearest_repository_counts_and_an_empty_git_folder_is_none(tmp_path):
    outer, linked = tmp_path / "outer", tmp_path / "outer/linked"
    make_repository(outer)
    (outer / "src/.git").mkdir(parents=True)
    linked.mkdir()
    (linked / ".git").write_text("gitdir: elsewhere\n")

    assert checkout_of(str(outer / "src")) == str(outer)
    assert project_folders(str(outer / "src")) == [outer / "src", outer]
    assert checkout_of(str(linked)) == str(linked)
    assert checkout_of(str(tmp_path)) is None
    assert project_folders(str(tmp_path)) == [tmp_path]


def test_a_repository_of_dotfiles_is_not_the_checkout_of_every_folder_in_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    make_repository(tmp_path)
    (notes := tmp_path / "notes").mkdir()

    assert top_above(str(notes)) == checkout_of(str(tmp_path)) == str(tmp_path)
    assert checkout_of(str(notes)) is None
    assert project_folders(str(notes)) == [notes]
