"""Models from scikit-learn, and the rest of ai.onnx.ml, against ONNX Runtime."""

import json

import numpy as np
import pytest
from harness import error_of, lua, output_of
from onnx_tools import RANDOM, model_of, node, noise, reference, saved
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import (
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    pipeline,
    preprocessing,
    svm,
    tree,
)

X = np.random.default_rng(0).standard_normal((120, 4)).astype("f4")
TARGET = X @ [1, -2, 0.5, 0] + X[:, 3] ** 2

CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(random_state=0),
    svm.LinearSVC(),
    *(svm.SVC(kernel=kernel) for kernel in ["linear", "poly", "rbf", "sigmoid"]),
    svm.NuSVC(probability=True, random_state=0),
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(15, max_depth=3, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
    ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
]
OTHERS = [
    linear_model.Ridge(),
    svm.SVR(),
    svm.LinearSVR(random_state=0),
    svm.OneClassSVM(),
    ensemble.ExtraTreesRegressor(10, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=10, random_state=0),
    ensemble.IsolationForest(n_estimators=4, random_state=0),
    preprocessing.Binarizer(),
    preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
    *(
        pipeline.make_pipeline(preprocessing.StandardScaler(), preprocessing.Normalizer(norm))
        for norm in ["l1", "l2", "max"]
    ),
]


def exported(model, x, **options):
    return saved(to_onnx(model, x, target_opset={"": 17, "ai.onnx.ml": 3}, **options))


@pytest.fixture
def agrees(agrees):
    return lambda path, inputs: agrees(path, inputs, 1e-5, on_host=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("labels", [[3, 7], ["a", "b", "c"], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_classifiers(agrees, model, labels):
    model.fit(X, np.array(labels)[TARGET.argsort().argsort() * len(labels) // len(X)])
    options = {} if isinstance(model, svm.LinearSVC) else {"zipmap": False}
    agrees(exported(model, X, options=options), {"X": noise(300, 4)})


@pytest.mark.parametrize("model", OTHERS, ids=repr)
def test_regressors_and_transformers(agrees, model):
    agrees(exported(model.fit(X, TARGET), X), {"X": noise(300, 4)})


def test_missing_values(agrees):
    holes = np.where(RANDOM.random(X.shape) < 0.2, np.nan, X).astype("f4")
    for model in impute.SimpleImputer(), tree.DecisionTreeRegressor(random_state=0):
        agrees(exported(model.fit(holes, TARGET), X), {"X": holes})


def test_categories(agrees):
    words = RANDOM.choice(["red", "grün", "青"], (20, 2))
    for model in (
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
        preprocessing.OrdinalEncoder(),
    ):
        agrees(
            exported(model.fit(words), None, initial_types=[("X", StringTensorType([None, 2]))]),
            {"X": np.append(words, [["new", ""]], 0)},
        )


@pytest.mark.parametrize(
    "options", [{}, {"ngram_range": (1, 3), "stop_words": ["the"]}, {"analyzer": "char"}], ids=str
)
def test_text(agrees, options):
    texts = np.array(
        [
            "The cat sat on the mat.",
            "A DOG, the dog; and cat-like cats",
            "x",
            "",
            "Émile sat on the CAT",
        ]
    )
    model = feature_extraction.text.TfidfVectorizer(**options).fit(texts[:3])
    path = exported(
        model, None, initial_types=[("X", StringTensorType([None]))], options={"locale": "C.UTF-8"}
    )
    agrees(path, {"X": texts})


@pytest.mark.parametrize("name", ["rf_iris", "logreg_iris"])
def test_real_models_give_a_table_for_each_row(corpus, name):
    path = corpus / f"models/sklearn-onnx/{name}.onnx"
    x = 3 + 2 * noise(5, int(output_of(f"ts.open({lua(str(path))}).inputs[1].shape[1]")))
    np.save("x.npy", x)
    code = f"m = ts.open({lua(str(path))}); print(require('tshell.base.json').encode({{m.inputs[1].name, m(ts.open('x.npy'))}}))"
    given, labels, rows = json.loads(output_of(code))
    expected_labels, expected_rows = reference(path, {given: x}).values()
    assert labels == list(expected_labels)
    assert rows == [
        pytest.approx({str(key): p for key, p in row.items()}, abs=1e-6) for row in expected_rows
    ]


def stump(**changes):
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_values": [0.0, 0, 0],
        "nodes_modes": ["BRANCH_GT", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0] * 3,
        "target_nodeids": [2, 1, 2],
        "target_ids": [0, 1, 2],
        "target_weights": [0.2, 0.7, 0.4],
        "n_targets": 3,
    }
    return saved(
        model_of(
            [
                node(
                    "TreeEnsembleRegressor",
                    ["x"],
                    ["y"],
                    domain="ai.onnx.ml",
                    **attributes | changes,
                )
            ],
            {"x": X},
            ["y"],
        )
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"post_transform": t} for t in ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]),
        {
            "post_transform": "PROBIT",
            "n_targets": 1,
            "target_ids": [0] * 3,
            "target_weights": [0.2, 0.7, 0],
        },
        *({"aggregate_function": f} for f in ["AVERAGE", "MIN", "MAX"]),
    ],
    ids=str,
)
def test_transforms_of_scores(agrees, options):
    agrees(stump(**options), {"x": X})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "not there"),
        ({"nodes_featureids": [4, 0, 0]}, "need 5 features"),
        ({"target_ids": [0, 1, 3]}, "4 targets"),
        ({"nodes_nodeids": [0, 1]}, "differ in length"),
        ({"odd": 1}, "'odd' is not supported"),
    ],
)
def test_damaged_trees(changes, message):
    assert message in error_of(
        f"m = ts.open('{stump(**changes)}'); x = ts.zeros({{120, 4}}); pcall(m, x); m(x)"
    )


def test_the_remaining_operators(agrees):
    ml = {"domain": "ai.onnx.ml"}
    cats = {"cats_strings": ["a", "b"], "cats_int64s": [5, 2]}
    nodes = [
        node("CategoryMapper", ["n"], ["words"], default_string="?", **cats, **ml),
        node("CategoryMapper", ["words"], ["numbers"], **cats, **ml),
        node("LabelEncoder", ["words"], ["places"], classes_strings=["b", "?"], **ml),
        node("FeatureVectorizer", ["x", "x"], ["joined"], inputdimensions=[2, 6], **ml),
    ]
    inputs = {"n": np.int64([[2, 5, 3]]), "x": X}
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes])), inputs)
